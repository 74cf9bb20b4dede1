"""The functions of an exported file."""

import dataclasses
import inspect
from typing import Any

import tensorflow as tf
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.result import NO_TOKEN, Result, fields_of
from keras_samplers.decoding.search.base import DecodeState
from keras_samplers.models.adapters.fast_path import SMALLEST_CHUNK
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.models.export.inputs import FileInputs, Tensors
from keras_samplers.models.litert.manifest import StateLayout, stage_length


class Signatures:
    """`generate` runs the whole loop; `prefill` and `step` hand its state to the app.

    Args:
        models: With adapters for the file's format.
        inputs: What `generate` and `prefill` take.
        lite: Whether the file is for LiteRT, which copies the KV cache at each turn of
            a loop. There the cache is kept short, and grows with the text.
        web: Whether the boundary must have fixed shapes, and no booleans.
    """

    def __init__(
        self, models: ModelSet, inputs: FileInputs, lite: bool, web: bool = False
    ) -> None:
        self._models, self._inputs, self._web = models, inputs, web
        self._config = config = inputs.strategy.config
        plain = not (config.speculates or config.needs_hidden)
        fast = all(adapter.is_fast for adapter in models.adapters)
        self._grows = lite and plain and fast and inputs.length > SMALLEST_CHUNK
        self._specs = {k: tf.TensorSpec(*x, k) for k, x in inputs.specs().items()}
        self._state: Tree = None  # Its structure, once `prefill` is traced.
        self._time_axes: dict[str, int] = {}

    def generate(self) -> Any:
        return _traced(self._generate, self._specs)

    def all(self) -> dict[str, Any]:
        prefill = _traced(self._prefill, self._specs)
        specs = {}
        for name, x in prefill.get_concrete_function().structured_outputs.items():
            if name.startswith("state_"):
                shape = list(x.shape)
                if name in self._time_axes:
                    shape[self._time_axes[name]] = None
                specs[name] = tf.TensorSpec(shape, x.dtype, name)
        step = _traced(self._step, specs)
        return {"generate": self.generate(), "prefill": prefill, "step": step}

    def default_shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of the outputs of `prefill`, for one prompt or the fixed batch."""
        inputs = dataclasses.replace(
            self._inputs, batch_size=self._inputs.batch_size or 1
        )
        fixed = Signatures(self._models, inputs, self._grows, self._web)
        traced = _traced(fixed._prefill, fixed._specs).get_concrete_function()
        shapes = {name: x.shape for name, x in traced.structured_outputs.items()}
        return {name: tuple(x) for name, x in shapes.items() if x.is_fully_defined()}

    def state_layout(self) -> StateLayout:
        """After `all`."""
        names = [_name(i) for i in range(len(tf.nest.flatten(self._state)))]
        inputs, _ = tf.nest.pack_sequence_as(self._state, names)
        return StateLayout(inputs["max_new_tokens"], inputs["seed"], self._time_axes)

    def _engine(self, batch: Batch, length: int | Tensor) -> Engine:
        models = self._models.bind(batch, length, self._config)
        return Engine(self._config, batch, *models)

    def _stage(self, index: Tensor) -> int | Tensor:
        """How much of the buffer the model is to see from position `index` on."""
        if not self._grows:
            return self._inputs.length
        return ops.minimum(stage_length(index), self._inputs.length)

    def _resized(
        self, batch: Batch, state: DecodeState, length: int | Tensor
    ) -> DecodeState:
        (model,) = self._models.bind(batch, length, self._config)
        return state._replace(cache=model.resize(state.cache))

    def _generate(self, inputs: Tensors) -> Tensors:
        batch, valid = self._inputs.batch(self._inputs.completed(inputs))
        engine = self._engine(batch, self._stage(batch.start))

        def stage(state: DecodeState) -> DecodeState:
            length = self._stage(state.search.index)
            state = self._resized(batch, state, length)
            return self._engine(batch, length).decode(state)

        state = engine.prefill()
        if self._grows:
            state = backend.while_loop(engine.running, stage, state)
        else:
            state = engine.decode(state)
        return self._fields(inputs, valid, engine.result(state))

    def _prefill(self, inputs: Tensors) -> Tensors:
        inputs = self._inputs.completed(inputs)
        batch, valid = self._inputs.batch(inputs)
        engine = self._engine(batch, self._stage(batch.start))
        short = state = engine.prefill()
        if self._grows:
            state = self._resized(batch, short, self._inputs.length)
        if self._grows and not self._web:
            pairs = (tf.nest.flatten((inputs, x)) for x in (short, state))
            self._time_axes = {
                _name(i): axis
                for i, (x, y) in enumerate(zip(*pairs, strict=True))
                for axis in range(1, 0 if x is None else len(x.shape))
                if x.shape[axis] != y.shape[axis]
            }
        self._state = inputs, state
        return self._with_state(engine, valid, inputs, state)

    def _step(self, named: Tensors) -> Tensors:
        filled = [
            None if x is None else ops.cast(named[_name(i)], x.dtype)
            for i, x in enumerate(tf.nest.flatten(self._state))
        ]
        inputs, state = tf.nest.pack_sequence_as(self._state, filled)
        (batch, valid), length = self._inputs.batch(inputs), self._inputs.length
        for name, axis in list(self._time_axes.items())[:1]:
            length = ops.shape(named[name])[axis]
        engine = self._engine(batch, length)
        after = (
            self._one_turn(engine, state) if self._grows else engine.decode(state, 1)
        )
        return self._with_state(engine, valid, inputs, after)

    def _one_turn(self, engine: Engine, state: DecodeState) -> DecodeState:
        """Without a loop around it, which would copy the KV cache in and out."""
        running, search = engine.running(state), state.search
        inside = search._replace(index=ops.where(running, search.index, 1))
        after = engine.step(state._replace(search=inside))

        def latest(old: Tensor | None, new: Tensor | None) -> Tensor | None:
            return None if old is None else ops.where(running, new, old)

        return after._replace(search=tree.map_structure(latest, search, after.search))

    def _with_state(
        self, engine: Engine, valid: Tensor, inputs: Tensors, state: DecodeState
    ) -> Tensors:
        leaves = enumerate(tf.nest.flatten((inputs, state)))
        named = {_name(i): x for i, x in leaves if x is not None}
        named["done"] = ops.logical_not(engine.running(state))
        if self._web:
            flags = {k: x for k, x in named.items() if x.dtype == "bool"}
            named |= {k: ops.cast(x, "int32") for k, x in flags.items()}
        return self._fields(inputs, valid, engine.result(state)) | named

    def _fields(self, inputs: Tensors, valid: Tensor, result: Result) -> Tensors:
        given = ops.clip(inputs["prompt_lengths"], 0, self._inputs.length)[:, None]
        lengths = ops.where(valid[:, None], result.lengths, given)
        places = positions(inputs["token_ids"])[None]
        new = ops.logical_and(places >= given[..., None], places < lengths[..., None])
        reasons = ops.where(valid[:, None], result.finish_reasons, NO_TOKEN)
        return fields_of(result) | {
            "token_ids": ops.where(new, result.token_ids, inputs["token_ids"][:, None]),
            "lengths": lengths,
            "finish_reasons": reasons,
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
