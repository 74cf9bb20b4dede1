"""The functions of an exported file: `generate`, `prefill`, `step` and `extend`."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.result import NO_TOKEN, Result, fields_of
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.search.base import DecodeState
from keras_samplers.litert.export import cache_reuse
from keras_samplers.litert.export.cache_reuse import CACHED_IDS, REUSED
from keras_samplers.litert.export.inputs import FILE_ID, FileInputs, Tensors
from keras_samplers.litert.export.state_tensors import (
    FileState,
    StateStructure,
    resized_axes,
)
from keras_samplers.litert.export.text_output import TextOutput
from keras_samplers.litert.runtime.manifest import (
    Manifest,
    StateLayout,
    stage_length,
)
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.models.transformer.kv_cache import KVCache
from keras_samplers.models.transformer.prefill import SMALLEST_CHUNK

TracedFunction: TypeAlias = tf.types.experimental.PolymorphicFunction


class Signatures:
    """Traces the functions of a file.

    `generate` runs the whole loop. `prefill` and `step` hand the loop's state to the
    app. In a file with a prompt cache, `extend` is a `prefill` that also takes a state.

    Args:
        models: The model and any draft model, with adapters for the file's format.
        inputs: What `generate` and `prefill` take.
        for_litert: Whether the file is for LiteRT, which copies the KV cache at each
            turn of a loop. Where it can be, the cache is then kept short, and grows in
            stages with the text.
        for_web: Whether inputs and outputs must have fixed shapes, and no booleans.
        text_output: Adds the generated text to the outputs, if it is given.
    """

    _state: StateStructure  # Tracing `prefill` sets it.

    def __init__(
        self,
        models: ModelSet,
        inputs: FileInputs,
        *,
        for_litert: bool,
        for_web: bool = False,
        text_output: TextOutput | None = None,
    ) -> None:
        self._models = models
        self._inputs = inputs
        self._for_web = for_web
        self._text_output = text_output
        self._config = inputs.strategy.config
        self._cache_grows = (
            for_litert
            and not self._config.speculates
            and not self._config.needs_hidden
            and all(adapter.is_fast for adapter in models.adapters)
            and inputs.length > SMALLEST_CHUNK
        )

    def trace_generate(self) -> TracedFunction:
        """Traces `generate` alone."""
        return _trace(self._generate, self._input_specs())

    def trace_all(self) -> dict[str, TracedFunction]:
        """Traces the functions, and returns them by name."""
        prefill = _trace(self._prefill, self._input_specs())
        outputs = prefill.get_concrete_function().structured_outputs
        state_specs = self._state.specs(outputs)
        functions = {
            "generate": self.trace_generate(),
            "prefill": prefill,
            "step": _trace(self._step, state_specs),
        }
        if self._inputs.file_id is not None:
            functions["extend"] = _trace(
                self._extend, self._input_specs() | state_specs
            )
        return functions

    def default_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the outputs of `prefill`, for the fixed batch or for one row.

        An output is left out if even that does not fix its shape.
        """
        fixed_batch = copy.copy(self)
        batch_size = self._inputs.batch_size or 1
        fixed_batch._inputs = dataclasses.replace(self._inputs, batch_size=batch_size)
        prefill = _trace(fixed_batch._prefill, fixed_batch._input_specs())
        outputs = prefill.get_concrete_function().structured_outputs
        return {
            name: tuple(output.shape)
            for name, output in outputs.items()
            if output.shape.is_fully_defined()
        }

    def with_state_names(self, manifest: Manifest) -> Manifest:
        """Adds the parts of the state that `load_litert` uses, after `trace_all`."""
        input_names, state = self._state.names()
        unchanged = []
        if self._passes_source_in_place:
            # A layer without cross-attention has one name, for its `None`.
            pairs = [x for x in state.cache.source.layers if isinstance(x, tuple)]
            unchanged = tf.nest.flatten(pairs)
        layout = StateLayout(
            max_new_tokens=input_names["max_new_tokens"],
            seeds=input_names["seed"],
            time_axes=self._state.time_axes,
            unchanged=unchanged,
        )
        prompt_cache = None
        if (file_id := self._inputs.file_id) is not None:
            prompt_cache = {"file_id": file_id, "reused": input_names[REUSED]}
        return dataclasses.replace(manifest, state=layout, prompt_cache=prompt_cache)

    def _input_specs(self) -> dict[str, tf.TensorSpec]:
        return {
            name: tf.TensorSpec(spec.shape, spec.dtype, name)
            for name, spec in self._inputs.specs().items()
        }

    def _generate(self, inputs: Tensors) -> Tensors:
        """The body of `generate`: from the file's inputs to the fields of a result."""
        inputs, batch, valid = self._read(inputs)
        engine = self._engine(batch, self._cache_length(batch.start))

        def run_stage(state: DecodeState) -> DecodeState:
            """Grows the cache, and decodes until it is full."""
            cache_length = self._cache_length(state.search.index)
            state = self._resize_cache(batch, state, cache_length)
            return self._engine(batch, cache_length).decode(state)

        state = engine.prefill()
        if self._cache_grows:
            state = backend.while_loop(engine.running, run_stage, state)
        else:
            state = engine.decode(state)
        return self._result_outputs(inputs, valid, engine.result(state))

    def _prefill(self, inputs: Tensors) -> Tensors:
        """The body of `prefill`."""
        outputs, self._state = self._read_prompts(inputs)
        return outputs

    def _extend(self, tensors: Tensors) -> Tensors:
        """The body of `extend`: from the file's inputs and the `state_*` tensors."""
        inputs = {name: tensors[name] for name in self._inputs.specs()}
        return self._read_prompts(inputs, self._state.restore(tensors))[0]

    def _read_prompts(
        self, inputs: Tensors, earlier: FileState | None = None
    ) -> tuple[Tensors, StateStructure]:
        """The outputs before the first step, in which the cache has the full length."""
        inputs, batch, valid = self._read(inputs)
        engine = self._engine(batch, self._cache_length(batch.start))
        prefix = None
        if earlier is not None:
            prefix = cache_reuse.common_prefixes(earlier, inputs, batch, self._config)
        short_state = FileState(self._inputs.for_steps(inputs), engine.prefill(prefix))
        if self._inputs.file_id is not None:
            reused = 0 if prefix is None else prefix.length
            short_state.inputs[REUSED] = ops.zeros_like(inputs[FILE_ID]) + reused
            short_state.inputs[CACHED_IDS] = inputs["token_ids"]  # For its shape.
        state = short_state
        if self._cache_grows:
            loop_state = self._resize_cache(batch, state.loop, self._inputs.length)
            state = state._replace(loop=loop_state)
        time_axes = {} if self._for_web else resized_axes(short_state, state)
        outputs = self._stepwise_outputs(engine, valid, state)
        return outputs, StateStructure(state, time_axes)

    def _step(self, tensors: Tensors) -> Tensors:
        """The body of `step`: one call of the model, from the `state_*` tensors."""
        inputs, state = self._state.restore(tensors)
        batch, valid = self._inputs.batch(inputs)
        cache_length = self._state.cache_length(tensors)
        if cache_length is None:
            cache_length = self._inputs.length
        engine = self._engine(batch, cache_length)
        if self._cache_grows:
            state = _step_without_loop(engine, state)
        else:
            state = engine.decode(state, 1)
        if self._passes_source_in_place:
            source = state.cache.source.map_layers(_rewritten_in_place)
            state = state._replace(cache=state.cache._replace(source=source))
        return self._stepwise_outputs(engine, valid, FileState(inputs, state))

    @property
    def _passes_source_in_place(self) -> bool:
        """Whether `step` need not copy an `EncoderDecoder`'s cross-attention cache."""
        has_kv_cache = isinstance(self._state.example.loop.cache, KVCache)
        has_source = self._models.encoder_decoder is not None
        return bool(self._state.time_axes) and has_source and has_kv_cache

    def _read(self, inputs: Tensors) -> tuple[Tensors, Batch, Tensor]:
        """The completed inputs, their batch and its valid rows, for a prefill.

        The prompts in both have any tokens that the model itself fills in.
        """
        inputs = self._inputs.completed(inputs)
        given, valid = self._inputs.batch(inputs)
        batch = self._models.adapters[0].complete_prompts(given)
        if batch is not given:
            is_same = batch.token_ids == given.token_ids
            token_ids = ops.where(is_same, inputs["token_ids"], batch.token_ids)
            inputs = inputs | {"token_ids": token_ids}
        return inputs, batch, valid

    def _engine(self, batch: Batch, cache_length: int | Tensor) -> Engine:
        models = self._models.bind(batch, cache_length, self._config)
        return Engine(self._config, batch, *models)

    def _cache_length(self, index: Tensor) -> int | Tensor:
        """How many positions the cache holds in the stage that starts at `index`."""
        if not self._cache_grows:
            return self._inputs.length
        return ops.minimum(stage_length(index), self._inputs.length)

    def _resize_cache(
        self, batch: Batch, state: DecodeState, cache_length: int | Tensor
    ) -> DecodeState:
        (model,) = self._models.bind(batch, cache_length, self._config)
        return state._replace(cache=model.resize(state.cache))

    def _stepwise_outputs(
        self, engine: Engine, valid: Tensor, state: FileState
    ) -> Tensors:
        """What `prefill` and `step` return: the result so far, `done` and the state."""
        outputs = self._result_outputs(state.inputs, valid, engine.result(state.loop))
        if CACHED_IDS in state.inputs:
            cached_ids = cache_reuse.cached_ids(state, outputs, valid, self._config)
            state = state._replace(inputs=state.inputs | {CACHED_IDS: cached_ids})
        outputs |= state.tensors()
        outputs["done"] = ops.logical_not(engine.running(state.loop))
        if self._for_web:
            for name, output in outputs.items():
                if output.dtype == "bool":
                    outputs[name] = ops.cast(output, "int32")
        return outputs

    def _result_outputs(
        self, inputs: Tensors, valid: Tensor, result: Result
    ) -> Tensors:
        """The fields of `result`, in which a row that is not `valid` is as it came.

        Outside the generated positions, `token_ids` are the caller's own, and not the
        safe ids that the model saw.
        """
        prompt_lengths = ops.clip(inputs["prompt_lengths"], 0, self._inputs.length)
        prompt_lengths = prompt_lengths[:, None]  # [B, 1]
        lengths = ops.where(valid[:, None], result.lengths, prompt_lengths)  # [B, N]
        indices = positions(inputs["token_ids"])[None]  # [1, 1, T]
        is_generated = ops.logical_and(
            indices >= prompt_lengths[..., None], indices < lengths[..., None]
        )
        finish_reasons = ops.where(valid[:, None], result.finish_reasons, NO_TOKEN)
        input_ids = inputs["token_ids"][:, None]
        outputs = fields_of(result) | {
            "token_ids": ops.where(is_generated, result.token_ids, input_ids),
            "lengths": lengths,
            "finish_reasons": finish_reasons,
        }
        if self._text_output is not None:
            outputs |= self._text_output.outputs(inputs, outputs)
        return outputs


def _step_without_loop(engine: Engine, state: DecodeState) -> DecodeState:
    """Takes one step, with no loop around it to copy the KV cache in and out.

    So the model runs even when all rows have ended. It then runs at position 1, which
    every cache has, and the search keeps its old state.
    """
    running = engine.running(state)
    search = state.search
    safe_search = search._replace(index=ops.where(running, search.index, 1))
    stepped = engine.step(state._replace(search=safe_search))

    def new_if_running(old: Tensor | None, new: Tensor | None) -> Tensor | None:
        return None if old is None else ops.where(running, new, old)

    new_search = tree.map_structure(new_if_running, search, stepped.search)
    return stepped._replace(search=new_search)


def _rewritten_in_place(x: Tensor) -> Tensor:
    """Returns `x`, from an op that costs nothing if its output has the input's buffer.

    An input that is simply returned would be copied: see `boundary.py`.
    """
    return backend.update_slice(x, x[:, :, :1], 0, axis=2)


def _trace(
    function: Callable[[Tensors], Tensors], specs: dict[str, tf.TensorSpec]
) -> TracedFunction:
    """Traces a function of a dict as a `tf.function` with a parameter for each key."""

    traced = tf.function(function, autograph=False).get_concrete_function(specs)

    # Saving traces this again, which costs nothing since it only calls the first trace.
    def endpoint(*args: Tensor, **kwargs: Tensor) -> Tensors:
        return traced(dict(zip(specs, args, strict=False)) | kwargs)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in specs]
    vars(endpoint)["__signature__"] = inspect.Signature(parameters)
    wrapper = tf.function(
        endpoint, input_signature=list(specs.values()), autograph=False
    )
    wrapper.get_concrete_function()  # Traced by a call, it would warn of retracing.
    return wrapper
