"""Continuous batching: a row that ends gives its place to a waiting prompt.

After Yu et al. 2022, "Orca". Waiting prompts are read a whole batch at a time, by the
same program as any other. Their rows then join the running batch as places come free.
All rows take their tokens at one position, so both sides first move along their
buffers until they line up. That changes only their left padding, and so no token.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.search.base import DecodeState
from keras_samplers.logits.params import Layout
from keras_samplers.models.group import Group
from keras_samplers.models.runner import Flight, ScheduledBatch

# A refill costs about a step, so a large batch waits until this share of it is free.
_FREE_SHARE = 1 / 8


class Queue:
    """Gives the batch of a group that is to run next, until every prompt has ended.

    If the group cannot be refilled, that is each whole batch in turn.
    """

    def __init__(self, group: Group) -> None:
        self._group, self._batches = group, group.batches()
        self._upcoming = next(self._batches, None)
        self._waiting: Flight | None = None  # Its `unfinished` rows still wait.

    def refill(self, running: Flight | None) -> Flight | None:
        """`running`, with waiting prompts in its free places; `None` at the end."""
        if running is None or not (self._group.refills or running.unfinished.any()):
            return self._start(None)
        while self._group.refills and not running.unfinished.all():
            if (waiting := self._waiting or self._start(running.layout)) is None:
                break
            running = _refill(self._group, running, waiting)
            self._waiting = waiting if waiting.unfinished.any() else None
        return running if running.unfinished.any() else None

    def fewest(self, running: Flight) -> int:
        """The unfinished rows below which it is time to refill."""
        if not (self._group.refills and (self._waiting or self._upcoming)):
            return 1
        size = len(running.unfinished)
        return size - math.ceil(size * _FREE_SHARE) + 1

    def _start(self, layout: Layout | None) -> Flight | None:
        scheduled, self._upcoming = self._upcoming, next(self._batches, None)
        return self._group.runner.start(scheduled, layout) if scheduled else None


def _refill(group: Group, running: Flight, waiting: Flight) -> Flight:
    """`running`, with rows of `waiting` in its free places. These no longer wait."""
    staying, ready = running.unfinished, np.flatnonzero(waiting.unfinished)
    size = len(staying)
    if not staying.any() and len(ready) == len(waiting.scheduled.numbers):
        whole = dataclasses.replace(waiting)  # It can run as it is.
        waiting.unfinished = np.zeros(size, bool)
        return whole
    places = np.flatnonzero(~staying)[: len(ready)]
    ready = ready[: len(places)]
    waiting.unfinished = waiting.unfinished & ~np.isin(np.arange(size), ready)
    joins = np.isin(np.arange(size), places)
    sources = np.zeros(size, "int32")
    sources[places] = ready

    def merged(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return np.where(joins, np.resize(new, size)[sources], np.resize(old, size))

    # A row that has ended and stays keeps its prompt, which its state refers to.
    numbers = merged(running.scheduled.numbers, waiting.scheduled.numbers)
    written = merged(*(x.index - x.scheduled.padding for x in (running, waiting)))
    unfinished = staying | joins
    index = int(written[unfinished].max())

    def scheduled_at(index: int) -> tuple[ScheduledBatch, int]:
        padding = np.where(unfinished, index - written, 0)
        scheduled = group.schedule(numbers, numbers, padding)
        return scheduled, group.runner.stage_length(scheduled, index)

    scheduled, length = scheduled_at(index)
    if running.index > index:  # Moving pays only if it leads to a shorter stage.
        unmoved, same = scheduled_at(running.index)
        if same == length and unmoved.end <= group.reach:
            scheduled, index = unmoved, running.index
    batch = group.runner.tensors(scheduled, running.layout)
    group.runner.models.check_memory(
        group.runner.config, 2 * size, batch.token_ids.shape[1], length, 0
    )
    flight = dataclasses.replace(
        running,
        scheduled=scheduled,
        plan=running.plan._replace(grows=True),
        batch=batch,
        length=length,
        index=index,
        unfinished=unfinished,
        stage_end=length,
        engines=None if running.engines is None else {},
        reuse=None,
    )
    moved = _by_prompt(backend.gather, sources, waiting.state)
    new = _lined_up(group, moved, index - waiting.index, flight)
    old = _lined_up(group, running.state, index - running.index, flight)
    # What belongs to no row comes from `old`, whose draft model may lag behind.
    flight.state = _by_prompt(_unless, joins, old, new)
    return flight


def _lined_up(group: Group, state: DecodeState, by: int, goal: Flight) -> DecodeState:
    """`state`, moved `by` places to the right, with the lengths of `goal`."""
    config = group.runner.config
    target, *drafts = group.runner.models.bind(goal.batch, goal.length, config)
    search = config.shift(state.search, by)
    state = state._replace(search=search, cache=target.shift(state.cache, by))
    for draft in drafts:
        state = state._replace(
            draft_cache=draft.shift(state.draft_cache, by),
            draft_index=ops.maximum(state.draft_index + by, 1),
        )
    return state


def _unless(old: Tensor, new: Tensor, replaced: Tensor) -> Tensor:
    return ops.where(backend.reshape(replaced, (-1, *[1] * (old.ndim - 1))), new, old)


def _by_prompt(function: Any, values: np.ndarray, *states: DecodeState) -> DecodeState:
    """Maps `function` over the leaves, with `values` `[B]` last, one for each row.

    A leaf may have several rows for each prompt. Numbers of prompts become those of
    their rows.
    """

    @functools.cache
    def for_rows(each: int) -> Tensor:
        own = np.repeat(values, each)
        if values.dtype != bool:
            own = (own * each + np.tile(np.arange(each), len(values))).astype("int32")
        return ops.convert_to_tensor(own)

    return rows.map_rows(
        lambda *xs: function(*xs, for_rows(xs[0].shape[0] // len(values))), *states
    )
