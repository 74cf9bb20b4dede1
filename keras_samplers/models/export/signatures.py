"""The functions of an exported file."""

import inspect
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import arguments
from keras_samplers.decoding.loop import Carry
from keras_samplers.decoding.result import NO_TOKEN
from keras_samplers.decoding.task import positions
from keras_samplers.models.engine import Batch, Engine
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK

Tensors = dict[str, Tensor]
SOURCE_LENGTHS = "encoder_lengths"


class Signatures:
    """`generate` runs the whole loop; `prefill` and `step` hand its state to the app.

    A file cannot raise, so a row that is not a valid prompt gets no tokens.
    """

    def __init__(
        self,
        engine: Engine,
        length: int,
        batch_size: int | None,
        stop_ids: Tensor | None,
    ) -> None:
        self.engine, self.length, self.batch_size = engine, length, batch_size
        self.functions: dict[str, Any] = {}
        self._stop_ids = stop_ids
        self._state: Tree = None  # Its structure, once `prefill` is traced.

    def input_shapes(self) -> dict[str, tuple[Any, ...]]:
        rows: tuple[Any, ...] = (self.batch_size,)
        buffers = (*rows, self.length)
        shapes = {"token_ids": buffers, "prompt_lengths": rows, "seed": rows}
        if self.engine.adapters[0].seq2seq:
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
        ids, kept, valid = self._read(inputs["token_ids"], inputs["prompt_lengths"])
        extras = {}
        if SOURCE_IDS in inputs:
            *source, good = self._read(inputs[SOURCE_IDS], inputs[SOURCE_LENGTHS])
            extras = dict(zip((SOURCE_IDS, SOURCE_MASK), source, strict=True))
            valid = ops.logical_and(valid, good)
        words = self.engine.method.seed_words(backend.split_words(inputs["seed"]))
        limits = ops.cast(valid, "int32") * self.length
        seeds = arguments.row_seeds(words, ids)
        return Batch(ids, kept, limits, self._stop_ids, None, seeds, extras), valid

    def _read(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Ids that are safe to look up, their mask, and whether each row was valid."""
        kept = positions(ids) < ops.maximum(lengths, 1)[:, None]
        known = ops.logical_and(ids >= 0, ids < self.engine.adapters[0].vocab_size)
        sound = ops.all(ops.logical_or(known, ops.logical_not(kept)), axis=-1)
        safe = ops.where(ops.logical_and(known, kept), ids, 0)
        return safe, kept, ops.logical_and(sound, lengths > 0)

    def _generate(self, inputs: Tensors) -> Tensors:
        engine, (batch, _) = self.engine, self.batch(inputs)
        bindings = engine.bind(batch, self.length)
        carry = engine.prefill(batch, bindings, True)
        return self._report(
            inputs, engine.advance(batch, bindings, carry, self.length, True)
        )[0]

    def _prefill(self, inputs: Tensors) -> Tensors:
        engine, (batch, _) = self.engine, self.batch(inputs)
        self._state = (
            inputs,
            engine.prefill(batch, engine.bind(batch, self.length), True),
        )
        return self._with_state(*self._state)

    def _step(self, state: Tensors) -> Tensors:
        leaves = tf.nest.flatten(self._state)
        filled = [None if x is None else state[_name(i)] for i, x in enumerate(leaves)]
        inputs, carry = tf.nest.pack_sequence_as(self._state, filled)
        engine, (batch, _) = self.engine, self.batch(inputs)
        bindings, once = engine.bind(batch, self.length), ops.ones((), "int32")
        return self._with_state(
            inputs, engine.advance(batch, bindings, carry, self.length, True, once)
        )

    def _with_state(self, inputs: Tensors, carry: Carry) -> Tensors:
        fields, running = self._report(inputs, carry)
        leaves = enumerate(tf.nest.flatten((inputs, carry)))
        state = {_name(i): x for i, x in leaves if x is not None}
        return fields | state | {"done": ops.logical_not(running)}

    def _report(self, inputs: Tensors, carry: Carry) -> tuple[Tensors, Tensor]:
        batch, valid = self.batch(inputs)
        result, running = self.engine.report(batch, carry, True)
        given = ops.clip(inputs["prompt_lengths"], 0, self.length)[:, None]
        lengths = ops.where(valid[:, None], result.lengths, given)
        places = positions(batch.kept)[None]
        new = ops.logical_and(places >= given[..., None], places < lengths[..., None])
        return vars(result) | {
            "token_ids": ops.where(new, result.token_ids, inputs["token_ids"][:, None]),
            "lengths": lengths,
            "finish_reasons": ops.where(
                valid[:, None], result.finish_reasons, NO_TOKEN
            ),
        }, running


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
