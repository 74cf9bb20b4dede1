"""Builds the `TokenTable` of a constraint and a vocabulary, and keeps the latest."""

import collections
import itertools
import threading
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keras_samplers import _limits
from keras_samplers import _table_layout as layout
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.expressions import TooLarge
from keras_samplers.constraints.token_classes import Effect, classify
from keras_samplers.constraints.vocabulary import Vocabulary

_CHUNK = 2**20  # Of moves that are sorted at once.
_kept: collections.OrderedDict[tuple[Constraint, Vocabulary], np.ndarray]
_kept, _LOCK = collections.OrderedDict(), threading.Lock()


def table_for(
    constraint: Constraint, vocabulary: Vocabulary, stop_ids: Iterable[int]
) -> layout.TokenTable:
    """The most recently used are kept, up to `KEPT_TABLE_BYTES`."""
    key = constraint, vocabulary
    with _LOCK:
        if key not in _kept:
            try:
                _kept[key] = build(constraint._automaton, vocabulary)
            except TooLarge:
                raise ValueError(
                    "The constraint is too large for a table of this vocabulary. "
                    f"{constraint._advice} Received: constraint={constraint}"
                ) from None
        _kept.move_to_end(key)
        array = _kept[key]
        while len(_kept) > 1 and (
            sum(x.nbytes for x in _kept.values()) > _limits.KEPT_TABLE_BYTES
        ):
            _kept.popitem(last=False)
    return layout.TokenTable(key, frozenset(stop_ids), array)


def build(automaton: Automaton, vocabulary: Vocabulary) -> np.ndarray:
    """With no stop ids yet."""
    classes, effects = classify(automaton, vocabulary)
    size, end = len(vocabulary), len(automaton.complete)
    special = vocabulary.sizes[:size] == 0
    # Two more states: `end`, after a stop token, and then one that allows nothing.
    complete = np.append(automaton.complete, [True, False])
    ends = np.flatnonzero(complete).astype("int32")
    effects.append(Effect(ends, ends * 0 + end, ends * 0, ends * 0))
    goes_on = np.zeros(len(complete), bool)
    for own in np.unique(classes[:size][~special]):
        goes_on[effects[own].sources] = True
    status = np.where(complete, np.where(goes_on, layout.COMPLETE, layout.FINAL), 0)
    row_of, rows, edges = _rows_and_edges(effects, status)

    # Tokens share a column if they act alike inside a text, and at its start.
    at_start = np.unique(rows[row_of[0]], return_index=True, return_inverse=True)
    first = at_start[1][at_start[2]][classes[vocabulary.first]]
    pairs = np.stack([classes[:size], first])[:, ~special]
    pairs, columns = np.unique(pairs, axis=1, return_inverse=True)
    reserved = np.array([[len(effects), len(effects) - 1]] * 2)  # Special, and stop.
    inside, first = np.concatenate([reserved, pairs], axis=1)
    rows = np.concatenate([rows[:, inside], rows[row_of[:1]][:, first]])
    token_columns = np.full(size + 1, layout.SPECIAL)
    token_columns[:size][~special] = columns.ravel() + 2

    rows_at = layout.COLUMNS + size + 1
    records = _records(
        rows_at + rows.size, rows_at + row_of * rows.shape[1], status, edges
    )
    start = records.pointers[0]
    # The start of a text has the edges of state 0, and a row of its own.
    twin = records.data[: records.pointers[1] - start].copy()
    twin[0] = rows_at + rows.size - rows.shape[1]
    header = [size, start, start + len(records.data), records.pointers[-1]]
    parts = header, token_columns, rows.ravel(), records.data, twin
    return np.concatenate(parts, dtype="int32", casting="unsafe")


def _rows_and_edges(
    effects: list[Effect], status: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Effect]:
    """The row of each state; the rows, with a last column that is banned; the edges."""
    numbers: dict[bytes, int] = {}
    row_of, edges = [], []
    chunks = sum(len(x.sources) for x in effects) // _CHUNK + 1
    for states in np.array_split(np.arange(len(status)), min(chunks, len(status))):
        moves, classes = _moves_from(effects, states[0], states[-1] + 1)
        edge, own = _number_edges(moves, len(status))
        if np.any(moves.used > layout.MOST_USED) or np.any(edge >= layout.EDGES):
            raise TooLarge
        entries = (moves.used * layout.EDGES + edge) * layout.STATUSES
        cells = np.stack([classes, entries + status[moves.targets]], axis=1)
        cells = cells.astype("int32")
        starts = np.searchsorted(moves.sources, [*states, states[-1] + 1]).tolist()
        for start, stop in itertools.pairwise(starts):
            row_of.append(numbers.setdefault(cells[start:stop].tobytes(), len(numbers)))
        edges.append(own)
        if len(numbers) * len(effects) > _limits.TOKEN_TABLE:
            raise TooLarge
    rows = np.full((len(numbers), len(effects) + 1), layout.BANNED, "int32")
    for row, data in zip(rows, numbers, strict=True):
        columns, entries = np.frombuffer(data, "int32").reshape(-1, 2).T
        row[columns] = entries
    return np.array(row_of), rows, _joined(edges)


def _joined(parts: Iterable[Iterable[np.ndarray]]) -> Effect:
    return Effect(*map(np.concatenate, zip(*parts, strict=True)))


def _moves_from(
    effects: list[Effect], start: int, stop: int
) -> tuple[Effect, np.ndarray]:
    """Those of some states, in order of state and then of class; and their classes."""
    limits = np.array([start, stop], "int32")
    spans = [slice(*x.sources.searchsorted(limits)) for x in effects]
    moves = _joined(
        [x[span] for x in own] for own, span in zip(effects, spans, strict=True)
    )
    classes = np.repeat(np.arange(len(effects)), [x.stop - x.start for x in spans])
    order = np.argsort(moves.sources, kind="stable")
    return Effect(*(x[order] for x in moves)), classes[order]


def _number_edges(moves: Effect, states: int) -> tuple[np.ndarray, Effect]:
    """Moves with the same ends and slack share an edge. Each state counts its own.

    They are counted in the order of the classes, so like states number them alike.
    """
    slacks, slack = np.unique(moves.slack, return_inverse=True)
    keys = (moves.sources.astype("int64") * states + moves.targets) * len(
        slacks
    ) + slack
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    leads = np.zeros(len(keys), bool)
    leads[firsts] = True
    edges = Effect(*(x[leads] for x in moves))
    before = np.searchsorted(edges.sources, moves.sources)
    return (np.cumsum(leads) - 1)[firsts][which] - before, edges


class _Records(NamedTuple):
    pointers: np.ndarray  # To that of each state.
    data: np.ndarray


def _records(at: int, rows: np.ndarray, status: np.ndarray, edges: Effect) -> _Records:
    """Those of all states, as pairs, for the place `at` in the table."""
    states = np.arange(len(rows))
    heads = states + np.searchsorted(edges.sources, states)
    pairs, pointers = (
        np.zeros((len(rows) + len(edges.sources), 2), "int32"),
        at + 2 * heads,
    )
    pairs[heads] = np.stack([rows, status], axis=1)
    places = edges.sources + np.arange(len(edges.sources)) + 1
    pairs[places] = np.stack([pointers[edges.targets], edges.slack], axis=1)
    return _Records(pointers, pairs.ravel())
