"""The adapter for any Keras model that maps token ids to logits at every position."""

import bisect
import contextlib

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.buffer_function import BufferModel
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models import model_io
from keras_samplers.models.adapters import model_checks
from keras_samplers.models.adapters.base import Adapter

# A model that can read this many tokens is taken to have no limit.
_UNLIMITED_LENGTH = 1024
# A model that declares no length is tried, and checked, on this many tokens.
_PROBE_LENGTH = 8


class KerasModelAdapter(Adapter):
    """Runs a model that has no KV cache, on the whole buffer at every step."""

    allows_left_padding = True
    reads_whole_buffer = True

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        model_io.build_for_any_length(model)
        model_checks.check_declared_inputs(model)
        self._inputs = [tensor for _, tensor in model_io.declared_inputs(model)]
        self._calls_layers_directly = False
        self.context = self._inputs[0].shape[1] if self._inputs else None
        # A first call outside any graph also creates the model's variables.
        output = self._first_probe()
        self._probe_length = output.shape[1]
        self.vocab_size = output.shape[-1]
        self.from_logits = not model_io.are_probabilities(
            model, ops.convert_to_tensor(output)
        )
        if self._inputs and self._input_shape_was_inferred():
            self._calls_layers_directly = True
            self.context = self.context and self._longest_input(self.context)
        self.min_buffer_length = self.context or 32

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        model = BufferModel(
            self._forward,
            "`model`",
            self.from_logits,
            batch,
            self.context,
            rows_per_prompt=config.rows_per_prompt,
            batch_beams=config.batch_beams is not False,
        )
        model.vocab_size = self.vocab_size
        model.length = length
        return model

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return 4 * (self.context or length) * self.vocab_size  # Its float32 logits.

    def check_causal(self) -> None:
        """Raises if the output at a position depends on later positions."""
        model_checks.check_causal(
            self._model,
            self._run,
            self._probe_length,
            self.vocab_size,
            self.from_logits,
        )

    def _first_probe(self) -> np.ndarray:
        if self.context is None:
            with contextlib.suppress(ValueError):  # It may read only fewer tokens.
                return self._probe(_PROBE_LENGTH)
        return self._probe(self.context or 2)

    def _probe(self, length: int) -> np.ndarray:
        """Runs the model on `length` zeros."""
        return self._run(np.zeros((1, length), "int32"), np.ones((1, length), bool))

    def _run(self, token_ids: np.ndarray, padding_mask: np.ndarray) -> np.ndarray:
        """Runs the model outside any graph, and checks the shape of its output."""
        shape = token_ids.shape
        try:
            output = self._call(*map(ops.convert_to_tensor, (token_ids, padding_mask)))
        except Exception as error:  # Each backend and layer raises another kind.
            raise model_checks.refusal(
                "`model` must run on token ids `[batch, length]`. To get a padding "
                "mask too, it must declare both as `keras.Input`s",
                f"the {type(error).__name__} above, for ids of shape {shape}",
            ) from error
        if not (
            ops.is_tensor(output) and backend.matches_shape(output, (*shape, None))
        ):
            shapes = [tuple(leaf.shape) for leaf in tree.flatten(output)]
            raise model_checks.refusal(
                "`model` must return logits of shape `[batch, length, vocabulary]` "
                f"for token ids of shape {shape}",
                f"output shape={shapes}",
            )
        return ops.convert_to_numpy(ops.cast(output, "float32"))

    def _input_shape_was_inferred(self) -> bool:
        """Whether the model's input shape is only that of its first batch.

        A `Sequential` without an `Input` makes one, of floats, when it is first called.
        """
        return (
            type(self._model) is keras.Sequential
            and self._inputs[0].dtype == self._model.layers[0].compute_dtype
            and self._inputs[0].shape != (None, None)
        )

    def _longest_input(self, working_length: int) -> int | None:
        """Finds the longest input that the layers can read, or `None` for no limit.

        A table of position embeddings, for example, sets such a limit.
        """

        def fails(length: int) -> bool:
            try:
                return bool(np.isnan(self._probe(length)).any())
            except ValueError:
                return True

        lengths = range(working_length, max(_UNLIMITED_LENGTH, 2 * working_length) + 1)
        if not fails(lengths[-1]):
            return None
        return lengths[bisect.bisect_left(lengths, True, lo=1, key=fails) - 1]

    @backend.without_autograph
    def _forward(self, token_ids: Tensor, padding_mask: Tensor) -> Tensor:
        """Calls the model, on inputs that are padded to its context if it has one."""
        length = token_ids.shape[1]
        if self.context is None or self.context == length:
            return self.checked_logits(self._call(token_ids, padding_mask))
        padding = [[0, 0], [0, self.context - length]]
        token_ids = ops.pad(ops.cast(token_ids, "int32"), padding)
        padding_mask = ops.pad(ops.cast(padding_mask, "int32"), padding)
        return self.checked_logits(self._call(token_ids, padding_mask)[:, :length])

    def _call(self, token_ids: Tensor, padding_mask: Tensor) -> Tensor:
        model = self._model
        if self._calls_layers_directly:  # The model itself would refuse other shapes.
            outputs = token_ids
            for layer in model.layers:
                outputs = layer(outputs)
        else:
            inputs = model_io.pack_inputs(model, token_ids, padding_mask)
            outputs = model(inputs, training=False)
        return model_io.main_output(model, outputs)
