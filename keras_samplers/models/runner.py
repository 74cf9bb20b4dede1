"""Runs a batch in stages, so that the models' cost follows the tokens really there.

The search's own state is cheap, and has the full length from the start. The models
see a part of it that doubles when it is full. Shapes come from short lists, which
bounds the compilations whatever the prompts and limits.
"""

import dataclasses
import functools
import time
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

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
_ALL_STEPS = 2**30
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
    prefill_length: int
    first_length: int  # What the models see in the first stage of decoding.
    grows: bool  # Whether they see less than the whole buffer, and so may need more.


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
        count, size = scheduled.batch.token_ids.shape
        mode = backend.effective_mode(self.mode or self._auto_mode(count))
        # Such a model would run a whole prefill for each stage.
        one_stage = mode is Mode.EAGER and any(
            x.prepares_by_prefill for x in self.models.adapters
        )
        length = size
        if scheduled.resizable and one_stage:
            length = min(scheduled.end, size)
        elif scheduled.resizable:
            length = min(n for n in (*_PREFILL_LENGTHS, size) if n >= scheduled.longest)
        grows = length < size and not one_stage
        first = self._stage_length(scheduled, scheduled.longest) if grows else length
        self.models.check_memory(self.config, count, size, max(length, first), length)
        return Plan(mode, length, first, grows)

    def stages(self, scheduled: ScheduledBatch, live: bool = False) -> Iterator[Result]:
        """The result as arrays after each stage, or if `live`, every few tokens."""
        plan = self.plan(scheduled)
        program = self.models.programs.get(self.config, self.structure)
        idle = not (scheduled.batch.max_new_tokens.any() or self.reuse)
        if idle and not self.config.needs_hidden:
            engine = Engine(self.config, self._batch(scheduled, self.layout))
            yield scheduled.realign(engine.result(engine.prefill()))
            return
        batch = self._batch(scheduled, self._layout(program, scheduled, plan))
        (mode, length, *_), (count, size) = plan, batch.token_ids.shape
        # In eager code an engine serves as many calls as it likes.
        engines: dict[int, Engine] | None = {} if mode is Mode.EAGER else None
        prefill = functools.partial(self._prefill, engines)
        decode = functools.partial(self._decode, engines)
        prefix = self.reuse and self.reuse.prefix(scheduled.batch, mode, length)
        form = "prefill", self.with_log_probs
        state = program.run(form, mode, prefill, batch, length, prefix)
        steps = 1 if live else _ALL_STEPS
        paced = live and mode is not Mode.EAGER and not self.config.speculates
        index, needed, running = scheduled.longest, 0, True
        while running:
            if plan.grows and index > needed:
                needed = self._stage_length(scheduled, index)
                self.models.check_memory(self.config, count, size, needed, 0)
                if needed != length:
                    state, length = self._resize(batch, state, needed), needed
            inputs = batch, length, state, ops.convert_to_tensor(steps, "int32")
            began = time.perf_counter()
            form = "decode", self.with_log_probs
            state, result, running = program.run(form, mode, decode, *inputs)
            index, running = int(state.search.index), bool(running)
            if paced:
                fit = int(steps * _BURST_SECONDS / (time.perf_counter() - began))
                steps = min(max(fit, 1), _BURST_STEPS)
            if self.reuse is not None:
                self.reuse.keep(scheduled.batch, state, result, self.config)
            yield scheduled.realign(result)

    def _prefill(
        self, engines: Any, batch: Batch, length: int, prefix: Prefix | None
    ) -> DecodeState:
        with self.models.running():
            return self._engine(engines, batch, length).prefill(prefix)

    def _decode(
        self, engines: Any, batch: Batch, length: int, state: DecodeState, steps: Tensor
    ) -> tuple[DecodeState, Result, Tensor]:
        with self.models.running():
            engine = self._engine(engines, batch, length)
            state = engine.decode(state, steps)
        return state, engine.result(state), engine.running(state)

    def _engine(
        self, kept: dict[int, Engine] | None, batch: Batch, length: int
    ) -> Engine:
        kept = {} if kept is None else kept
        if length not in kept:
            models = self.models.bind(batch, length, self.config)
            kept[length] = Engine(
                self.config, batch, *models, with_log_probs=self.with_log_probs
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
        if not backend.compiles(plan.mode):
            return self.layout
        call = plan, scheduled.batch.token_ids.shape, self.with_log_probs
        return program.family.layout(call, self.shared_layout)

    def _batch(self, scheduled: ScheduledBatch, layout: Layout) -> Batch:
        """As tensors, with its params, and laid out across the devices."""
        params = stack(scheduled.params, layout) | scheduled.batch.params
        batch = tensors(scheduled.batch._replace(params=params), keep=int | None)
        by_row = batch._replace(stop_ids=None, tables={})
        placed = rows.map_rows(self.replicas.place, by_row)
        return placed._replace(stop_ids=batch.stop_ids, tables=batch.tables)

    def _stage_length(self, scheduled: ScheduledBatch, index: int) -> int:
        shortest = max(adapter.shortest for adapter in self.models.adapters)
        wanted = max(min(index + _HEADROOM, scheduled.end), shortest)
        return bucket(wanted, scheduled.batch.token_ids.shape[1])

    def _auto_mode(self, prompts: int) -> Mode:
        worth = max(adapter.xla_rows for adapter in self.models.adapters)
        pays = prompts * self.config.rows_per_prompt >= worth
        return Mode.XLA if pays and not self.config.runs_user_code else Mode.GRAPH
