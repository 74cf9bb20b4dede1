"""Runs a batch in stages, so that the models' cost follows the tokens really there.

The search's own state is cheap, and has the full length from the start. The models
see a part of it that doubles when it is full. Shapes come from short lists, which
bounds the compilations whatever the prompts and limits.
"""

import dataclasses
import functools
import time
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.backend import Mode
from keras_samplers.decoding import alignment, rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.calls.arguments import bucket, tensors
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.language_model import Prefix
from keras_samplers.decoding.programs import Program
from keras_samplers.decoding.result import Result, map_fields
from keras_samplers.decoding.search.base import DecodeState, SearchConfig
from keras_samplers.logits.params import Layout, Params, stack
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.models.prompt_cache import Reuse

_PREFILL_LENGTHS = (32, 128, 512, *(2**n for n in range(11, 18)))
_HEADROOM = 32  # A stage with less room than this is not worth compiling.
_ACCELERATOR_HEADROOM = 512
ALL_STEPS = 2**30
# Leaving and entering a compiled loop costs some milliseconds, so a stream runs as many
# steps at a time as no reader would notice.
_BURST_SECONDS, _BURST_STEPS = 0.1, 5


@dataclasses.dataclass(frozen=True)
class ScheduledBatch:
    """Some of a request's prompts. Any rows of `batch` beyond them are filler."""

    numbers: np.ndarray  # Which prompts.
    batch: Batch  # Of arrays, and without its samplers' params.
    params: list[Params]  # Those of each row.
    longest: int  # The end of the last prompt in the buffer.
    end: int  # And that of the last token that may be generated.
    padding: np.ndarray  # int [rows]: how far each prompt was moved to the right.
    resizable: bool

    def realign(self, result: Result) -> Result:
        """`result` as arrays, without filler, with each prompt back at the front."""
        count = len(self.numbers)
        own = map_fields(lambda x: ops.convert_to_numpy(x)[:count], result)
        return alignment.shift_back(own, self.padding[:count], self.end)


class Plan(NamedTuple):
    mode: Mode
    prefill_mode: Mode
    prefill_length: int
    first_length: int  # What the models see in the first stage of decoding.
    grows: bool  # Whether they see less than the whole buffer, and so may need more.


# In eager code an engine serves as many calls as it likes: one for each length.
Engines = dict[int, Engine] | None


@dataclasses.dataclass
class Flight:
    """A batch between its prefill and its end."""

    scheduled: ScheduledBatch
    plan: Plan
    program: Program
    layout: Layout
    batch: Batch  # Of tensors.
    state: DecodeState
    length: int  # How much of the buffer the caches in `state` have room for.
    index: int  # The position to predict next, once all prompts are read.
    unfinished: np.ndarray  # bool [rows]
    stage_end: int = 0  # 0 until the first stage of decoding has its `length`.
    engines: Engines = None
    reuse: Reuse | None = None


@dataclasses.dataclass(frozen=True)
class Runner:
    """For samplers that share a config.

    Attributes:
        structure: The union of the samplers' `Strategy.structure`.
        layout: Likewise of their `Strategy.layout`,
        shared_layout: and of their `Strategy.shared_layout`.
        mode: `None` for "auto".
        reuse: The call's prompt cache, if it has one that serves.
    """

    models: ModelSet
    config: SearchConfig
    structure: Hashable
    layout: Layout
    shared_layout: Layout
    mode: Mode | None
    replicas: backend.Replicas
    with_log_probs: bool
    reuse: Reuse | None

    def plan(self, scheduled: ScheduledBatch) -> Plan:
        """Raises if the first stage cannot fit in memory."""
        (count, size), adapters = scheduled.batch.token_ids.shape, self.models.adapters
        mode = backend.effective_mode(self.mode or self._auto_mode(count))
        # Such a model would run a whole prefill for each stage.
        one_stage = mode is Mode.EAGER and any(x.prepares_by_prefill for x in adapters)
        length, on_cpu = size, not backend.has_accelerator()
        if scheduled.resizable and one_stage:
            length = min(scheduled.end, size)
        elif scheduled.resizable and on_cpu:
            length = min(n for n in (*_PREFILL_LENGTHS, size) if n >= scheduled.longest)
        elif scheduled.resizable:
            length = self.stage_length(scheduled, scheduled.longest)
        grows = length < size and not one_stage
        first = self.stage_length(scheduled, scheduled.longest) if grows else length
        self.models.check_memory(self.config, count, size, max(length, first), length)
        # A prompt is read as fast without XLA, which halves the compiling.
        on_graph = on_cpu and all(x.is_fast for x in adapters)
        spared = mode is Mode.XLA and self.mode is None and on_graph
        return Plan(mode, Mode.GRAPH if spared else mode, length, first, grows)

    def stages(self, scheduled: ScheduledBatch, live: bool = False) -> Iterator[Result]:
        """The result as arrays after each stage, or if `live`, every few tokens."""
        idle = not (scheduled.batch.max_new_tokens.any() or self.reuse)
        if idle and not self.config.needs_hidden:
            self.plan(scheduled)
            engine = Engine(self.config, self.tensors(scheduled, self.layout))
            yield scheduled.realign(engine.result(engine.prefill()))
            return
        flight, steps = self.start(scheduled), 1 if live else ALL_STEPS
        paced = live and flight.plan.mode is not Mode.EAGER
        while flight.unfinished.any():
            began = time.perf_counter()
            result = self.advance(flight, steps)
            if paced and not self.config.speculates:
                fit = int(steps * _BURST_SECONDS / (time.perf_counter() - began))
                steps = min(max(fit, 1), _BURST_STEPS)
            yield result

    def start(self, scheduled: ScheduledBatch, layout: Layout | None = None) -> Flight:
        """Reads the prompts. `layout` is that of a batch which these are to join."""
        plan = self.plan(scheduled)
        program = self.models.programs.get(self.config, self.structure)
        layout = self._layout(program, scheduled, plan) if layout is None else layout
        batch, length = self.tensors(scheduled, layout), plan.prefill_length
        mode, reuse = plan.prefill_mode, self.reuse
        engines: Engines = {} if mode is Mode.EAGER else None
        prefix = reuse and reuse.prefix(scheduled.batch, mode, length)
        prefill = functools.partial(self._prefill, engines)
        form = "prefill", self.with_log_probs
        state = program.run(form, mode, prefill, batch, length, prefix)
        index = scheduled.longest
        unfinished = np.arange(len(batch.token_ids)) < len(scheduled.numbers)
        return Flight(
            scheduled,
            plan,
            program,
            layout,
            batch,
            state,
            length,
            index,
            unfinished,
            engines=engines,
            reuse=reuse,
        )

    def advance(self, flight: Flight, steps: int, fewest: int = 1) -> Result:
        """Runs a stage, within the limits of `Engine.decode`. The result is arrays."""
        scheduled, batch = flight.scheduled, flight.batch
        if flight.plan.grows and flight.index > flight.stage_end:
            flight.stage_end = needed = self.stage_length(scheduled, flight.index)
            count, size = batch.token_ids.shape
            self.models.check_memory(self.config, count, size, needed, 0)
            if needed != flight.length:
                flight.state = self._resize(batch, flight.state, needed)
                flight.length = needed
        limits = (ops.convert_to_tensor(x, "int32") for x in (steps, fewest))
        flight.state, result, unfinished = flight.program.run(
            ("decode", self.with_log_probs),
            flight.plan.mode,
            functools.partial(self._decode, flight.engines, flight.program),
            *(batch, flight.length, flight.state, *limits),
        )
        flight.index = int(flight.state.search.index)
        flight.unfinished = ops.convert_to_numpy(unfinished)
        if flight.reuse is not None:
            flight.reuse.keep(scheduled.batch, flight.state, result, self.config)
        return scheduled.realign(result)

    def _prefill(
        self, engines: Engines, batch: Batch, length: int, prefix: Prefix | None
    ) -> DecodeState:
        with self.models.running():
            return self._engine(engines, batch, length).prefill(prefix)

    def _decode(
        self,
        engines: Engines,
        program: Program,
        batch: Batch,
        length: int,
        state: DecodeState,
        steps: Tensor,
        fewest: Tensor,
    ) -> tuple[DecodeState, Result, Tensor]:
        step, form = None, ("step", self.with_log_probs)
        if (mode := self._step_mode) is not None:
            step = functools.partial(program.run, form, mode, self._step, batch, length)
        with self.models.running():
            engine = self._engine(engines, batch, length)
            state = engine.decode(state, steps, fewest, step)
        return state, engine.result(state), engine.unfinished(state)

    @property
    def _step_mode(self) -> Mode | None:
        """None for a step that may branch in Python: a user's, or a speculating one."""
        own = all(x.is_fast for x in self.models.adapters)
        plain = own and not (self.config.speculates or self.config.runs_user_code)
        return backend.step_mode(self.mode) if plain else None

    def _step(self, batch: Batch, length: int, state: DecodeState) -> DecodeState:
        return self._engine(None, batch, length).step(state)

    def _engine(self, kept: Engines, batch: Batch, length: int) -> Engine:
        kept = {} if kept is None else kept
        if length not in kept:
            models = self.models.bind(batch, length, self.config)
            kept[length] = Engine(
                self.config,
                batch,
                *models,
                with_log_probs=self.with_log_probs,
            )
        return kept[length]

    def _resize(self, batch: Batch, state: DecodeState, length: int) -> DecodeState:
        target, *drafts = self.models.bind(batch, length, self.config)
        state = state._replace(cache=target.resize(state.cache))
        for draft in drafts:
            state = state._replace(draft_cache=draft.resize(state.draft_cache))
        return state

    def _layout(
        self, program: Program, scheduled: ScheduledBatch, plan: Plan
    ) -> Layout:
        if not backend.compiles(self._step_mode or plan.mode):
            return self.layout
        call = plan, scheduled.batch.token_ids.shape, self.with_log_probs
        return program.family.layout(call, self.shared_layout)

    def tensors(self, scheduled: ScheduledBatch, layout: Layout) -> Batch:
        """As tensors, with its params, and laid out across the devices."""
        params = stack(scheduled.params, layout) | scheduled.batch.params
        batch = tensors(scheduled.batch._replace(params=params), keep=int | None)
        by_row = batch._replace(stop_ids=None, tables={})
        placed = rows.map_rows(self.replicas.place, by_row)
        return placed._replace(stop_ids=batch.stop_ids, tables=batch.tables)

    def stage_length(self, scheduled: ScheduledBatch, index: int) -> int:
        """How much of the buffer the models are to see from position `index` on."""
        shortest = max(adapter.shortest for adapter in self.models.adapters)
        # Beside its weights, an accelerator hardly notices a longer KV cache.
        cached = all(x.is_fast for x in self.models.adapters)
        headroom = _ACCELERATOR_HEADROOM if cached and backend.has_accelerator() else 0
        wanted = min(index + (headroom or _HEADROOM), scheduled.end)
        return bucket(max(wanted, shortest), scheduled.batch.token_ids.shape[1])

    def _auto_mode(self, prompts: int) -> Mode:
        worth = max(adapter.xla_rows for adapter in self.models.adapters)
        pays = prompts * self.config.rows_per_prompt >= worth
        return Mode.XLA if pays and not self.config.runs_user_code else Mode.GRAPH
