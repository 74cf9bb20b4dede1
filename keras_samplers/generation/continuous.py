"""Continuous batching: a row that ends gives its place to a waiting prompt.

After Yu et al. 2022, "Orca". Waiting prompts are read a whole batch at a time, by the
same program as any other. Their rows then join the running batch as rows come free.
All rows take their tokens at one position, so both sides first move along their
buffers until they line up. That changes only their left padding, and so no token.

This module decides which row goes where. `Runner.merge` moves the tensors.
"""

import math

import numpy as np

from keras_samplers.generation.group import Group
from keras_samplers.generation.runner import Runner, RunningBatch
from keras_samplers.generation.scheduled_batch import ScheduledBatch

# A refill costs about a step, so a large batch waits until this share of it is free.
_FREE_SHARE = 1 / 8


class ContinuousBatcher:
    """Keeps one batch running until every prompt of a group has ended.

    If the group cannot be refilled, it gives each whole batch in turn.
    """

    def __init__(self, group: Group, runner: Runner) -> None:
        self._group = group
        self._runner = runner
        self._batches = group.batches()
        self._running: RunningBatch | None = None
        self._unread = next(self._batches, None)  # The next batch to prefill.
        self._waiting: RunningBatch | None = None  # Prefilled, but not yet decoding.
        self._waiting_rows = np.zeros(0, int)  # Its rows that have yet to join.

    def next_batch(self) -> RunningBatch | None:
        """The batch to advance next, with its free rows refilled; `None` at the end."""
        while self._running and self._can_join() and not self._running.unfinished.all():
            self._running = self._refill(self._running)
        if self._running is None or not self._running.unfinished.any():
            self._running = self._start_next()
        return self._running

    def min_unfinished(self, running: RunningBatch) -> int:
        """The number of unfinished rows below which it is time to refill."""
        if not self._can_join():
            return 1
        rows = running.scheduled.rows
        return rows - math.ceil(rows * _FREE_SHARE) + 1

    def _can_join(self) -> bool:
        """Whether any prompt is left that could take a free row."""
        return self._group.can_refill and bool(self._waiting or self._unread)

    def _start_next(self, joining: RunningBatch | None = None) -> RunningBatch | None:
        scheduled = self._unread
        self._unread = next(self._batches, None)
        return self._runner.start(scheduled, joining) if scheduled else None

    def _refill(self, running: RunningBatch) -> RunningBatch:
        """`running` with as many rows of one waiting batch as it has room for."""
        if self._waiting is None:
            self._waiting = self._start_next(joining=running)
            assert self._waiting is not None
            self._waiting_rows = np.flatnonzero(self._waiting.unfinished)
        waiting = self._waiting
        free_rows = np.flatnonzero(~running.unfinished)
        joining_rows = self._waiting_rows[: len(free_rows)]
        self._waiting_rows = self._waiting_rows[len(free_rows) :]
        if not len(self._waiting_rows):
            self._waiting = None
        all_join = len(joining_rows) == len(waiting.scheduled.prompt_indices)
        if all_join and not running.unfinished.any():
            return waiting  # It can run as it is.
        sources = np.full(running.scheduled.rows, -1)
        sources[free_rows[: len(joining_rows)]] = joining_rows
        scheduled, index = self._line_up(running, waiting, sources)
        return self._runner.merge(running, waiting, sources, scheduled, index)

    def _line_up(
        self, running: RunningBatch, waiting: RunningBatch, sources: np.ndarray
    ) -> tuple[ScheduledBatch, int]:
        """The layout of the merged batch, and the position at which it goes on."""
        joins = sources >= 0

        def merged(staying: np.ndarray, joining: np.ndarray) -> np.ndarray:
            staying = np.resize(staying, len(sources))
            joining = np.resize(joining, len(sources))
            return np.where(joins, joining[sources], staying)

        # A row that has ended and stays keeps its prompt, which its state refers to.
        prompt_indices = merged(
            running.scheduled.prompt_indices, waiting.scheduled.prompt_indices
        )
        token_counts = merged(
            running.index - running.scheduled.left_padding,
            waiting.index - waiting.scheduled.left_padding,
        )
        unfinished = running.unfinished | joins

        def laid_out_at(index: int) -> ScheduledBatch:
            left_padding = np.where(unfinished, index - token_counts, 0)
            return self._group.lay_out(prompt_indices, left_padding=left_padding)

        index = int(token_counts[unfinished].max())
        compact = laid_out_at(index)
        if running.index > index:  # Moving left pays only if it shortens the stage.
            unmoved = laid_out_at(running.index)
            stage_length = self._runner.stage_length
            same = stage_length(unmoved, running.index) == stage_length(compact, index)
            if same and unmoved.end <= self._group.longest_refill:
                return unmoved, running.index
        return compact, index
