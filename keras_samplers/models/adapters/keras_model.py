"""A user's own Keras model, from token ids to logits at every position."""

import bisect
import contextlib
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.buffer_function import BufferModel
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter

_LONG = 1024  # A model that can read this many tokens is taken to have no limit.


def build_for_any_length(model: keras.Model) -> None:
    """Otherwise a `Sequential` would take only the shape of its first batch."""
    if isinstance(model, keras.Sequential) and not model.built and model.layers:
        with contextlib.suppress(TypeError, ValueError):  # Its first call will tell.
            model.build((None, None))


def _layers(model: keras.Layer) -> list[keras.Layer]:
    """In order, with nested models opened."""
    inner = getattr(model, "layers", None)
    return [x for layer in inner for x in _layers(layer)] if inner else [model]


def ends_in_softmax(model: keras.Model) -> bool:
    """Judged by its last layer, without a call."""
    last = _layers(model)[-1]
    last = getattr(last, "layer", last)  # In a `TimeDistributed`.
    activation = getattr(last, "activation", None)
    return (
        isinstance(last, keras.layers.Softmax)
        or activation is keras.activations.softmax
    )


def prediction(model: keras.Model, outputs: Tree) -> Any:
    """Of several outputs, the one over the vocabulary. Others may be hidden states."""
    if isinstance(outputs, dict) and "logits" in outputs:
        return outputs["logits"]
    found = [x for x in tree.flatten(outputs) if len(getattr(x, "shape", ())) == 3]
    tables = (getattr(x, "token_embedding", x) for x in _layers(model))
    sizes = [x.input_dim for x in tables if isinstance(x, keras.layers.Embedding)][:1]
    return next(iter([x for x in found if x.shape[-1] in sizes] or found), outputs)


def arrange(model: keras.Model, ids: Any, mask: Any) -> Tree:
    """Token ids and their padding mask, in the form that `model` takes."""
    if isinstance(declared := getattr(model, "input", None), dict):
        return {key: mask if "mask" in key else ids for key in declared}
    return [ids, mask] if len(getattr(model, "inputs", None) or ()) == 2 else ids


def logits_of(model: keras.Model, outputs: Tree) -> Tensor:
    """The logits in a model's `outputs`, in a form that can be trained."""
    x = prediction(model, outputs)
    x = ops.cast(x, "float32")
    logs = ops.log(ops.maximum(x, 1e-30))
    return ops.where(_are_probabilities(model, x), logs, x)


def _are_probabilities(model: keras.Model, output: Tensor) -> Tensor:
    """By the numbers, which show a softmax wherever in the code it is."""
    sums_to_one = ops.max(ops.abs(ops.sum(output, axis=-1) - 1.0)) <= 0.02
    found = ops.logical_and(ops.min(output) >= 0.0, sums_to_one)
    if ends_in_softmax(model):
        return found
    # One-hot vectors are the logits of a toy, unless a softmax has saturated.
    return ops.logical_and(found, ops.max(output * (1.0 - output)) > 0.0)


class KerasModelAdapter(Adapter):
    """Runs the model on the whole buffer at every step, since it has no KV cache."""

    pads_left = True

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        build_for_any_length(model)
        # Only a built Functional or Sequential model declares its inputs.
        self._inputs = tree.flatten(getattr(model, "inputs", None) or [])
        if len(self._inputs) > 2 or any(len(x.shape) != 2 for x in self._inputs):
            raise ValueError(
                "`model` must take token ids `[batch, length]`, and at most a padding "
                f"mask. Received: input shapes={[x.shape for x in self._inputs]}"
            )
        self._by_layer = False
        self.context = self._inputs[0].shape[1] if self._inputs else None
        # A first call outside any graph also creates the model's variables.
        output = self._probe(self.context or 2)
        self.vocab_size = output.shape[-1]
        self.from_logits = not _are_probabilities(model, ops.convert_to_tensor(output))
        if self._inputs and self._input_was_only_seen():
            self._by_layer = True
            self.context = self.context and self._longest_input(self.context)
        self.shortest = self.context or 32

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
        model.vocab_size, model.length = self.vocab_size, length
        return model

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return 4 * (self.context or length) * self.vocab_size  # Its logits.

    def _probe(self, length: int) -> np.ndarray:
        ids = ops.convert_to_tensor(np.zeros((1, length), "int32"))
        output = self._call(ids, ids == 0)
        if not (ops.is_tensor(output) and backend.fits(output, (*ids.shape, None))):
            shapes = [tuple(x.shape) for x in tree.flatten(output)]
            raise ValueError(
                "`model` must return logits of shape `[batch, length, vocabulary]` "
                f"for token ids of shape {tuple(ids.shape)}. "
                f"Received: output shape={shapes}"
            )
        return ops.convert_to_numpy(ops.cast(output, "float32"))

    def _input_was_only_seen(self) -> bool:
        """A `Sequential` without an `Input` makes one, of floats, when called."""
        model = self._model
        return (
            type(model) is keras.Sequential
            and self._inputs[0].dtype == model.layers[0].compute_dtype
            and self._inputs[0].shape != (None, None)
        )

    def _longest_input(self, works: int) -> int | None:
        """That which the layers can read, as with a table of positions."""

        def fails(length: int) -> bool:
            try:
                return bool(np.isnan(self._probe(length)).any())
            except Exception:  # Each backend and layer has its own.
                return True

        lengths = range(works, max(_LONG, 2 * works) + 1)
        if not fails(lengths[-1]):
            return None
        return lengths[bisect.bisect_left(lengths, True, lo=1, key=fails) - 1]

    @backend.untouched
    def _forward(self, ids: Tensor, filled: Tensor) -> Tensor:
        length = ids.shape[1]
        if self.context is None or self.context == length:
            return self._call(ids, filled)
        padding = [[0, 0], [0, self.context - length]]
        padded = (ops.pad(ops.cast(x, "int32"), padding) for x in (ids, filled))
        return self._call(*padded)[:, :length]

    def _call(self, ids: Tensor, filled: Tensor) -> Tensor:
        model, inputs = self._model, ids
        if self._by_layer:  # The model itself would check the shape.
            for layer in model.layers:
                inputs = layer(inputs)
            return prediction(model, inputs)
        return prediction(model, model(arrange(model, ids, filled), training=False))
