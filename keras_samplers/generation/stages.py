"""Chooses the mode that a batch runs in, and how much of its buffer the models see.

The search's own state is cheap, and has the buffer's full length from the start. The
models see only a part of the buffer, which doubles when it is full, so that their cost
follows the tokens that are really there. The run at one such length is a *stage*.
Lengths come from short lists, which bounds the compilations whatever the prompts.
"""

import dataclasses
from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import Mode
from keras_samplers.decoding.buckets import bucket
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.generation.scheduled_batch import ScheduledBatch
from keras_samplers.models.adapters.model_set import ModelSet

_PREFILL_LENGTHS = (32, 128, 512, *(2**n for n in range(11, 18)))
_HEADROOM = 32  # A stage with less room than this is not worth compiling.
_ACCELERATOR_HEADROOM = 512  # Beside its weights, it hardly notices a longer KV cache.
_COSTLY_CACHE_BYTES = 2**27  # With its copies, as `Adapter.row_bytes` counts them.


class StagePlan(NamedTuple):
    """How one batch starts.

    Attributes:
        mode: That of the decode loop.
        prefill_mode: That of the program that reads the prompts.
        prefill_length: How much of the buffer the models see in that program.
        first_length: How much they see in the first stage of decoding.
        grows: Whether later stages may need more.
        prefills_exactly: Whether the prefill takes `first_length` as an input instead.
            One program then serves all lengths, and its cache needs no resizing.
        packs_kernels: Whether decoding is faster on a packed copy of the weights.
    """

    mode: Mode
    prefill_mode: Mode
    prefill_length: int
    first_length: int
    grows: bool
    prefills_exactly: bool
    packs_kernels: bool


@dataclasses.dataclass(frozen=True)
class StagePlanner:
    """Plans the stages of one search on one set of models.

    Attributes:
        requested_mode: The mode that the user asked for; `None` for "auto".
    """

    models: ModelSet
    config: SearchConfig
    requested_mode: Mode | None

    def plan(self, scheduled: ScheduledBatch) -> StagePlan:
        """Raises if the prefill or the first stage cannot fit in memory."""
        mode = self.requested_mode or self._auto_mode(scheduled.rows)
        mode = backend.effective_mode(mode)
        # In eager mode, a model that prepares by a prefill would repeat it each stage.
        single_stage = mode is Mode.EAGER and any(
            adapter.prepares_by_prefill for adapter in self.models.adapters
        )
        prefill_length = self._prefill_length(scheduled, single_stage)
        grows = prefill_length < scheduled.buffer_length and not single_stage
        first_length = prefill_length
        if grows:
            first_length = self.stage_length(scheduled, scheduled.longest_prompt)
        self.models.check_memory(
            self.config,
            scheduled.rows,
            scheduled.buffer_length,
            max(prefill_length, first_length),
            prefill_length,
        )
        # A CPU reads a prompt as fast without XLA, which halves the compiling.
        chose_xla = mode is Mode.XLA and self.requested_mode is None
        on_cpu = not backend.has_accelerator()
        prefill_mode = Mode.GRAPH if chose_xla and on_cpu and self._all_fast else mode
        prefills_exactly = backend.has_dynamic_shapes(prefill_mode) and all(
            adapter.prefills_exactly(scheduled.batch, self.config)
            for adapter in self.models.adapters
        )
        return StagePlan(
            mode=mode,
            prefill_mode=prefill_mode,
            prefill_length=prefill_length,
            first_length=first_length,
            grows=grows,
            prefills_exactly=prefills_exactly,
            packs_kernels=self._packs_kernels(scheduled.rows, mode),
        )

    def stage_length(self, scheduled: ScheduledBatch, index: int) -> int:
        """How much of the buffer the models are to see from position `index` on."""
        headroom = _HEADROOM
        if self._all_fast and backend.has_accelerator():
            headroom = _ACCELERATOR_HEADROOM
        end = scheduled.end
        if self._all_fast and not self.config.needs_hidden:
            end = max(end - 1, index)  # The last token is never fed to the model.
        shortest = max(adapter.min_buffer_length for adapter in self.models.adapters)
        wanted = min(index + headroom, end)
        if end < shortest and self._cache_is_costly(scheduled.rows, shortest):
            return min(end + -end % _HEADROOM, scheduled.buffer_length)
        if self._new_lengths_are_free:
            return min(wanted + -wanted % _HEADROOM, scheduled.buffer_length)
        return bucket(max(wanted, shortest), scheduled.buffer_length)

    @property
    def step_mode(self) -> Mode | None:
        """The mode to compile a single step in, where the loop itself runs in Python.

        It is `None` for a step that may branch in Python: one that runs a user's code,
        or that speculates.
        """
        may_branch = self.config.speculates or self.config.runs_user_code
        if may_branch or not self._all_fast:
            return None
        return backend.step_mode(self.requested_mode)

    @property
    def _all_fast(self) -> bool:
        return all(adapter.is_fast for adapter in self.models.adapters)

    @property
    def _new_lengths_are_free(self) -> bool:
        """Whether nothing is compiled for a stage, not even its single ops."""
        return backend.NAME == "torch" and self._all_fast and self.step_mode is None

    def _cache_is_costly(self, prompts: int, length: int) -> bool:
        """Whether a step would spend much of its time on a KV cache of this length."""
        if not self._all_fast or backend.has_accelerator():
            return False
        row_bytes = self.models.adapters[0].row_bytes(length, self.config)
        return prompts * self.config.rows_per_prompt * row_bytes >= _COSTLY_CACHE_BYTES

    def _packs_kernels(self, prompts: int, mode: Mode) -> bool:
        if backend.NAME != "tensorflow" or backend.has_accelerator():
            return False
        has_rows = prompts * self.config.rows_per_prompt > 1 or self.config.speculates
        return has_rows and mode is Mode.XLA

    def _auto_mode(self, prompts: int) -> Mode:
        xla_rows = max(adapter.min_rows_for_xla for adapter in self.models.adapters)
        xla_pays = prompts * self.config.rows_per_prompt >= xla_rows
        return Mode.XLA if xla_pays and not self.config.runs_user_code else Mode.GRAPH

    def _prefill_length(self, scheduled: ScheduledBatch, single_stage: bool) -> int:
        if not scheduled.resizable:
            return scheduled.buffer_length
        if single_stage:
            return min(scheduled.end, scheduled.buffer_length)
        if backend.has_accelerator():
            return self.stage_length(scheduled, scheduled.longest_prompt)
        lengths = (*_PREFILL_LENGTHS, scheduled.buffer_length)
        return min(length for length in lengths if length >= scheduled.longest_prompt)
