"""The functions of an exported file."""

import inspect
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.result import NO_TOKEN, Result
from keras_samplers.decoding.search.base import DecodeState
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK

Tensors = dict[str, Tensor]
SOURCE_LENGTHS = "encoder_lengths"


class Signatures:
    """`generate` runs the whole loop; `prefill` and `step` hand its state to the app.

    A file cannot raise, so a row that is not a valid prompt gets no tokens.
    """

    def __init__(
        self,
        models: ModelSet,
        strategy: Strategy,
        length: int,
        batch_size: int | None,
        stop_ids: Tensor | None,
    ) -> None:
        self._models, self.adapter, self.strategy = models, models.adapters[0], strategy
        self.length, self.batch_size = length, batch_size
        self.functions: dict[str, Any] = {}
        self._stop_ids = stop_ids
        self._state: Tree = None  # Its structure, once `prefill` is traced.

    def input_shapes(self) -> dict[str, tuple[Any, ...]]:
        rows: tuple[Any, ...] = (self.batch_size,)
        buffers = (*rows, self.length)
        shapes = {"token_ids": buffers, "prompt_lengths": rows, "seed": rows}
        if self.adapter.seq2seq:
            shapes |= {SOURCE_IDS: buffers, SOURCE_LENGTHS: rows}
        return shapes

    def archive(self) -> keras.export.ExportArchive:
        """Traces the `functions`."""
        specs = {
            k: tf.TensorSpec(s, "int32", k) for k, s in self.input_shapes().items()
        }
        functions = self.functions
        functions["generate"] = _traced(self._generate, specs)
        functions["prefill"] = _traced(self._prefill, specs)
        outputs = functions["prefill"].get_concrete_function().structured_outputs
        state = {
            name: tf.TensorSpec(x.shape, x.dtype, name)
            for name, x in outputs.items()
            if name.startswith("state_")
        }
        functions["step"] = _traced(self._step, state)
        archive = keras.export.ExportArchive()
        for name, function in functions.items():
            archive.add_endpoint(name, function)
        return archive

    def batch(self, inputs: Tensors) -> tuple[Batch, Tensor]:
        """The batch, and which of its rows are valid."""
        ids, mask, valid = self._read(inputs["token_ids"], inputs["prompt_lengths"])
        model_inputs = {}
        if SOURCE_IDS in inputs:
            *source, good = self._read(inputs[SOURCE_IDS], inputs[SOURCE_LENGTHS])
            model_inputs = dict(zip((SOURCE_IDS, SOURCE_MASK), source, strict=True))
            valid = ops.logical_and(valid, good)
        batch = Batch(
            ids,
            mask,
            self.strategy.tensors(),
            self.strategy.tables(shared=False),
            model_inputs=model_inputs,
            max_new_tokens=ops.cast(valid, "int32") * self.length,
            stop_ids=self._stop_ids,
            seeds=backend.split_words(inputs["seed"]),
        )
        return batch.completed(), valid

    def _read(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Ids that are safe to look up, their mask, and whether each row was valid."""
        mask = positions(ids) < ops.maximum(lengths, 1)[:, None]
        known = ops.logical_and(ids >= 0, ids < self.adapter.vocab_size)
        sound = ops.all(ops.logical_or(known, ops.logical_not(mask)), axis=-1)
        safe = ops.where(ops.logical_and(known, mask), ids, 0)
        return safe, mask, ops.logical_and(sound, lengths > 0)

    def _engine(self, inputs: Tensors) -> tuple[Engine, Tensor]:
        """The engine, and which of its rows are valid."""
        (batch, valid), config = self.batch(inputs), self.strategy.config
        return Engine(
            config, batch, *self._models.bind(batch, self.length, config)
        ), valid

    def _generate(self, inputs: Tensors) -> Tensors:
        engine, valid = self._engine(inputs)
        return self._fields(
            inputs, valid, engine.result(engine.decode(engine.prefill()))
        )

    def _prefill(self, inputs: Tensors) -> Tensors:
        engine, valid = self._engine(inputs)
        self._state = inputs, engine.prefill()
        return self._with_state(engine, valid, *self._state)

    def _step(self, named: Tensors) -> Tensors:
        leaves = tf.nest.flatten(self._state)
        filled = [None if x is None else named[_name(i)] for i, x in enumerate(leaves)]
        inputs, state = tf.nest.pack_sequence_as(self._state, filled)
        engine, valid = self._engine(inputs)
        return self._with_state(engine, valid, inputs, engine.decode(state, 1))

    def _with_state(
        self, engine: Engine, valid: Tensor, inputs: Tensors, state: DecodeState
    ) -> Tensors:
        fields = self._fields(inputs, valid, engine.result(state))
        leaves = enumerate(tf.nest.flatten((inputs, state)))
        named = {_name(i): x for i, x in leaves if x is not None}
        return fields | named | {"done": ops.logical_not(engine.running(state))}

    def _fields(self, inputs: Tensors, valid: Tensor, result: Result) -> Tensors:
        given = ops.clip(inputs["prompt_lengths"], 0, self.length)[:, None]
        lengths = ops.where(valid[:, None], result.lengths, given)
        places = positions(inputs["token_ids"])[None]
        new = ops.logical_and(places >= given[..., None], places < lengths[..., None])
        return vars(result) | {
            "token_ids": ops.where(new, result.token_ids, inputs["token_ids"][:, None]),
            "lengths": lengths,
            "finish_reasons": ops.where(
                valid[:, None], result.finish_reasons, NO_TOKEN
            ),
        }


def _name(leaf: int) -> str:
    return f"state_{leaf:03}"


def _traced(function: Any, specs: dict[str, tf.TensorSpec]) -> Any:
    """`function` of a dict, as a `tf.function` with a parameter for each of `specs`."""

    def endpoint(*args: Tensor, **kwargs: Tensor) -> Tensors:
        return function(dict(zip(specs, args, strict=False)) | kwargs)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in specs]
    vars(endpoint)["__signature__"] = inspect.Signature(parameters)
    traced = tf.function(
        endpoint, input_signature=list(specs.values()), autograph=False
    )
    traced.get_concrete_function()
    return traced
