"""`Runner`: runs the batches that it is given, through compiled programs.

It knows nothing of the request, and it alone touches tensors and the loop's state.
"""

import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.datatypes.result import Result
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch, to_tensors
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.language_model import Prefix
from keras_samplers.decoding.programs import Program
from keras_samplers.decoding.search.base import DecodeState, SearchConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.generation import decode_states
from keras_samplers.generation.cached_prefix import CachedPrefix
from keras_samplers.generation.scheduled_batch import ScheduledBatch
from keras_samplers.generation.stages import StagePlan, StagePlanner
from keras_samplers.logits.params import Layout, stack, union
from keras_samplers.models.adapters.model_set import ModelSet

_ALL_STEPS = 2**30
# Leaving and entering a compiled loop costs some milliseconds, so a stream runs several
# steps at a time, in bursts too short for a reader to notice.
_BURST_SECONDS = 0.1
_BURST_STEPS = 5

Engines = dict[int, Engine] | None
"""Eager engines, cached by stage length. `None` where each trace makes its engine."""


@dataclasses.dataclass
class _Execution:
    """The runner's private part of a `RunningBatch`.

    Attributes:
        layout: The params that the program takes.
        batch: The scheduled batch as tensors, with those params.
        length: How much of the buffer the caches in `state` have room for.
        stage_end: The `length` of the stage that is running; 0 before the first.
        cached_prefix: Gets the first row's keys and values after each stage.
        packed_kernels: The target model's weights in another layout, or `None`.
    """

    plan: StagePlan
    program: Program
    layout: Layout
    batch: Batch
    state: DecodeState
    length: int
    stage_end: int
    engines: Engines
    cached_prefix: CachedPrefix | None
    packed_kernels: Tree


@dataclasses.dataclass
class RunningBatch:
    """A batch between its prefill and its end. Only its `Runner` changes it.

    Attributes:
        scheduled: Its prompts and their layout.
        index: The position to predict next, once all prompts are read.
        unfinished: bool `[rows]`, the rows that have yet to end.
    """

    scheduled: ScheduledBatch
    index: int
    unfinished: np.ndarray
    _execution: _Execution


class Runner:
    """Runs one search on one set of models.

    Args:
        models: The model, and then any draft model.
        config: The search that all rows share.
        strategies: The samplers of the rows, which may differ in their params.
        mode: Eager, graph or XLA; `None` for "auto".
        replicas: Lays a batch out across the devices.
        with_log_probs: Whether results need the tokens' log-probabilities.
        cached_prefix: The call's prompt cache, if it has one that suits the search.
    """

    def __init__(
        self,
        models: ModelSet,
        config: SearchConfig,
        strategies: Sequence[Strategy],
        *,
        mode: Mode | None,
        replicas: backend.Replicas,
        with_log_probs: bool,
        cached_prefix: CachedPrefix | None,
    ) -> None:
        self._models = models
        self._config = config
        self._replicas = replicas
        self._with_log_probs = with_log_probs
        self._cached_prefix = cached_prefix
        self._planner = StagePlanner(models, config, mode)
        self._structure = frozenset().union(*(x.structure for x in strategies))
        self._exact_layout = union(x.layout for x in strategies)
        self._shared_layout = union(x.shared_layout for x in strategies)

    def check_memory(self, scheduled: ScheduledBatch) -> None:
        """Raises if the batch cannot start for lack of memory."""
        self._planner.plan(scheduled)

    def stage_length(self, scheduled: ScheduledBatch, index: int) -> int:
        """How much of the buffer the models would see from position `index` on."""
        return self._planner.stage_length(scheduled, index)

    def run(self, scheduled: ScheduledBatch, streams: bool = False) -> Iterator[Result]:
        """Runs a batch to its end, and yields its result so far after each stage.

        If it `streams`, it yields every few tokens.
        """
        needs_model = self._cached_prefix or self._config.needs_hidden
        if not (scheduled.batch.max_new_tokens.any() or needs_model):
            self.check_memory(scheduled)
            engine = Engine(self._config, self._tensors(scheduled, self._exact_layout))
            yield scheduled.to_host(engine.result(engine.prefill()))
            return
        running = self.start(scheduled)
        compiled = running._execution.plan.mode is not Mode.EAGER
        in_bursts = streams and compiled and not self._config.speculates
        steps = 1 if streams else _ALL_STEPS
        while running.unfinished.any():
            began = time.perf_counter()
            result = self.advance(running, max_steps=steps)
            if in_bursts:
                step_seconds = (time.perf_counter() - began) / steps
                steps = min(max(int(_BURST_SECONDS / step_seconds), 1), _BURST_STEPS)
            yield result

    def start(
        self, scheduled: ScheduledBatch, joining: RunningBatch | None = None
    ) -> RunningBatch:
        """Reads the prompts. Their rows can later be merged into `joining`."""
        plan = self._planner.plan(scheduled)
        program = self._models.programs.get(self._config, self._structure)
        if joining is None:
            layout = self._layout(program, scheduled, plan)
        else:
            layout = joining._execution.layout
        batch = self._tensors(scheduled, layout)
        mode = plan.prefill_mode
        length = plan.prefill_length
        engines: Engines = {} if mode is Mode.EAGER else None
        prefix = None
        if self._cached_prefix is not None:
            prefix = self._cached_prefix.prefix(scheduled.batch, mode, length)
        length_input: int | Tensor = length
        if plan.prefills_exactly:
            length = plan.first_length
            length_input = ops.convert_to_tensor(length, "int32")
        prefill = functools.partial(self._prefill, engines)
        form = "prefill", self._with_log_probs
        execution = _Execution(
            plan=plan,
            program=program,
            layout=layout,
            batch=self._for_decoding(batch),
            state=program.run(form, mode, prefill, batch, length_input, prefix),
            length=length,
            stage_end=0,
            engines=engines,
            cached_prefix=self._cached_prefix,
            packed_kernels=None,
        )
        if joining is not None:
            execution.packed_kernels = joining._execution.packed_kernels
        elif plan.packs_kernels and self._replicas.count == 1:
            execution.packed_kernels = self._models.adapters[0].packed_kernels(batch)
        unfinished = np.arange(scheduled.rows) < len(scheduled.prompt_indices)
        return RunningBatch(scheduled, scheduled.longest_prompt, unfinished, execution)

    def advance(
        self,
        running: RunningBatch,
        max_steps: int = _ALL_STEPS,
        min_unfinished: int = 1,
    ) -> Result:
        """Decodes to the end of the stage, and returns the result so far.

        It returns sooner after `max_steps` positions, or once fewer rows than
        `min_unfinished` are unfinished.
        """
        scheduled = running.scheduled
        execution = running._execution
        if execution.plan.grows and running.index > execution.stage_end:
            self._begin_stage(running)
        execution.state, result, unfinished = execution.program.run(
            ("decode", self._with_log_probs),
            execution.plan.mode,
            functools.partial(self._decode, execution.engines, execution.program),
            execution.batch,
            execution.length,
            execution.state,
            execution.packed_kernels,
            ops.convert_to_tensor(max_steps, "int32"),
            ops.convert_to_tensor(min_unfinished, "int32"),
        )
        running.index = int(execution.state.search.index)
        running.unfinished = ops.convert_to_numpy(unfinished)
        if (cached_prefix := execution.cached_prefix) is not None:
            cached_prefix.keep(scheduled.batch, execution.state, result, self._config)
        return scheduled.to_host(result)

    def merge(
        self,
        running: RunningBatch,
        waiting: RunningBatch,
        sources: np.ndarray,
        scheduled: ScheduledBatch,
        index: int,
    ) -> RunningBatch:
        """A new batch, in which rows of `waiting` replace some of `running`.

        Args:
            running: The batch that has free rows.
            waiting: A batch that was started to join it.
            sources: int `[rows]`, the row of `waiting` to take, or -1 to keep a row.
            scheduled: The layout of the new batch.
            index: Its next position. Both sides move along their buffers to meet there.
        """
        execution = running._execution
        batch = self._for_decoding(self._tensors(scheduled, execution.layout))
        length = self.stage_length(scheduled, index)
        self._check_stage(2 * scheduled.rows, scheduled.buffer_length, length)

        def lined_up(state: DecodeState, offset: int) -> DecodeState:
            models = self._models.bind(batch, length, self._config)
            return decode_states.shift(state, offset, self._config, models)

        joins = sources >= 0
        joining = decode_states.take(waiting._execution.state, sources.clip(0))
        joining = lined_up(joining, index - waiting.index)
        staying = lined_up(execution.state, index - running.index)
        merged = dataclasses.replace(
            execution,
            plan=execution.plan._replace(grows=True),
            batch=batch,
            state=decode_states.replace_rows(staying, joining, joins),
            length=length,
            stage_end=length,
            engines=None if execution.engines is None else {},
            cached_prefix=None,
        )
        return RunningBatch(scheduled, index, running.unfinished | joins, merged)

    def _begin_stage(self, running: RunningBatch) -> None:
        scheduled = running.scheduled
        execution = running._execution
        length = self.stage_length(scheduled, running.index)
        self._check_stage(scheduled.rows, scheduled.buffer_length, length)
        if length != execution.length:
            models = self._models.bind(execution.batch, length, self._config)
            execution.state = decode_states.resize(execution.state, models)
        execution.length = length
        execution.stage_end = length

    def _check_stage(self, prompts: int, buffer_length: int, length: int) -> None:
        self._models.check_memory(self._config, prompts, buffer_length, length, 0)

    def _layout(
        self, program: Program, scheduled: ScheduledBatch, plan: StagePlan
    ) -> Layout:
        """Eager code takes the exact params, and compiled code those of a program."""
        if not backend.compiles(self._planner.step_mode or plan.mode):
            return self._exact_layout
        shapes = plan, scheduled.batch.token_ids.shape, self._with_log_probs
        return program.family.layout(shapes, self._shared_layout)

    def _tensors(self, scheduled: ScheduledBatch, layout: Layout) -> Batch:
        """The batch as tensors, with its params, laid out across the devices."""
        params = stack(scheduled.sampler_params, layout) | scheduled.batch.params
        batch = to_tensors(scheduled.batch._replace(params=params), keep=int | None)
        by_row = batch._replace(stop_ids=None, tables={})
        placed = rows.map_rows(self._replicas.shard, by_row)
        return placed._replace(stop_ids=batch.stop_ids, tables=batch.tables)

    def _for_decoding(self, batch: Batch) -> Batch:
        """The batch without an `EncoderDecoder`'s sources, which only prefill reads.

        So the decode loop is not compiled again for each shape of source.
        """
        if self._models.encoder_decoder is None:
            return batch
        return batch._replace(model_inputs={})

    # The methods below are the functions that are compiled.

    def _prefill(
        self, engines: Engines, batch: Batch, length: int, prefix: Prefix | None
    ) -> DecodeState:
        with self._models.running():
            batch = self._models.adapters[0].complete_prompts(batch)
            return self._engine(engines, batch, length).prefill(prefix)

    def _decode(
        self,
        engines: Engines,
        program: Program,
        batch: Batch,
        length: int,
        state: DecodeState,
        packed_kernels: Tree,
        max_steps: Tensor,
        min_unfinished: Tensor,
    ) -> tuple[DecodeState, Result, Tensor]:
        step = None
        if (mode := self._planner.step_mode) is not None:
            form = "step", self._with_log_probs
            step = functools.partial(program.run, form, mode, self._step, batch, length)
        with self._models.running():
            engine = self._engine(engines, batch, length, packed_kernels)
            state = engine.decode(state, max_steps, min_unfinished, step)
        return state, engine.result(state), engine.unfinished(state)

    def _step(self, batch: Batch, length: int, state: DecodeState) -> DecodeState:
        with self._models.running():
            return self._engine(None, batch, length).step(state)

    def _engine(
        self, engines: Engines, batch: Batch, length: int, packed_kernels: Tree = None
    ) -> Engine:
        if engines is not None and length in engines:
            return engines[length]
        models = self._models.bind(batch, length, self._config)
        if packed_kernels is not None:
            models[0].use_packed(packed_kernels)
        engine = Engine(
            self._config, batch, *models, with_log_probs=self._with_log_probs
        )
        if engines is not None:
            engines[length] = engine
        return engine
