"""Runs a search and its model to the end, in one loop."""

from typing import Any

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.model import Model
from keras_samplers.decoding.search import Outcome, Search
from keras_samplers.decoding.task import Task


def run(search: Search, model: Model, cache: Tree, count: int) -> Outcome:
    """`cache` has one row for each prompt, and the outcome has `count`."""
    first = search.init()
    if search.width > 1:
        _check_rows(cache, search.buffer(first).shape[0], search.width)

    def advance(carry: tuple[Any, Tree]) -> tuple[Any, Tree]:
        state, cache = carry
        logits, hidden, cache = model(search.buffer(state), cache, state.index)
        state, parents = search.step(state, logits, hidden)
        return state, cache if parents is None else rows.take(cache, parents)

    state, _ = backend.while_loop(
        lambda carry: search.running(carry[0]),
        advance,
        (first, rows.repeat(cache, search.width)),
    )
    return search.finalize(state, count)


def _check_rows(cache: Tree, count: int | None, width: int) -> None:
    def check(leaf: Tensor) -> None:
        if count is not None and leaf.shape[0] not in (None, count // width):
            raise ValueError(
                f"Each leaf of `cache` must have the batch, {count // width}, on axis "
                f"0. Received: cache leaf shape={tuple(leaf.shape)}"
            )

    rows.map_rows(check, cache)


def mark_ends(outcome: Outcome, task: Task, vocab_size: int | None) -> Outcome:
    """Appends the first stop id to sequences that ended without one.

    KerasHub's `generate()` finds a sequence's end by that id alone. `task` has a row
    for each sequence.
    """
    if task.stop_ids is None:
        return outcome
    sequences = outcome.sequences
    stops = ops.logical_and(
        task.is_stop(sequences.token_ids), task.generated(sequences.counts)
    )
    unmarked = ops.logical_not(ops.any(stops, axis=-1, keepdims=True))
    stop_id: Tensor = task.stop_ids[:, :1]
    if vocab_size is not None:
        unmarked = ops.logical_and(unmarked, stop_id < vocab_size)
    slot = ops.logical_and(unmarked, task.next_free(sequences.counts))
    token_ids = ops.where(slot, stop_id, sequences.token_ids)
    return outcome._replace(sequences=sequences._replace(token_ids=token_ids))
