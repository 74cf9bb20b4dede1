"""Constraints: each row runs an automaton, which bans the tokens that cannot follow.

After Willard and Louf 2023, "Efficient Guided Generation for Large Language Models".
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_samplers import _limits, backend
from keras_samplers import _table_layout as layout
from keras_samplers._table_layout import TokenTable
from keras_samplers._typing import Tensor
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import capacity
from keras_samplers.logits.processors.base import Completion, Processor, Step
from keras_samplers.logits.scores import BANNED

_SMALLEST = 2**22  # Of a shared program's table. Most constraints fit.


def joined(
    tables: tuple[TokenTable, ...], shared: bool
) -> tuple[dict[str, Tensor], np.ndarray]:
    """`Batch.tables` with all of `tables`, and where each begins.

    For a `shared` program it is padded to one of few sizes.
    """
    return _shared(tables) if shared else _join(tables, False)


@functools.lru_cache(maxsize=4)
def _shared(tables: tuple[TokenTable, ...]) -> tuple[dict[str, Tensor], np.ndarray]:
    return backend.outside_trace(lambda: _join(tables, True))


def _join(
    tables: tuple[TokenTable, ...], pad: bool
) -> tuple[dict[str, Tensor], np.ndarray]:
    *bases, size = np.cumsum([0, *(len(x.array) for x in tables)]).tolist()
    if 4 * size > _limits.BATCH_TABLE_BYTES:
        raise ValueError(
            "The constraints of one batch must fit in 1 GB; lower `batch_size`. "
            f"Received: {len(tables)} constraints of {size * 4e-9:.1f} GB"
        )
    array = np.zeros(max(capacity(size), _SMALLEST) if pad else size, "int32")
    for table, base in zip(tables, bases, strict=True):
        table.write(array[base:])
    return {"TokenAutomaton.table": ops.convert_to_tensor(array)}, np.array(bases)


class Place(NamedTuple):
    """Where the rows are in their automata. Each field is int32 `[R, 1]`."""

    state: Tensor  # A pointer.
    slack: Tensor


class TokenAutomaton(Processor):
    """Takes the `table` of `joined`, and maybe two params.

    `base` is where a row's own table begins, or -1 if the row is free; by default 0.
    `start` is the place in its header of the first state; by default `START`.
    """

    max_stops = None

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        base = self.params.get("base")
        self._bound = None if base is None else base[:, None] >= 0
        self._base: Tensor = 0 if base is None else ops.maximum(base, 0)[:, None]
        self._size = self._read(ops.full((1, 1), layout.SIZE, "int32"))
        self._columns = self.hoist(lambda n: self._columns_of(backend.arange(n)[None]))

    def init(self, context: Context) -> Place:
        zeros = ops.zeros_like(context.token_ids[:, :1])
        start = self.params.get("start")
        return Place(
            self._read(zeros + (layout.START if start is None else start[:, None])),
            zeros,
        )

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        entries = self._entries(step.state, self._columns(logits.shape[-1]))
        allowed = self._fits(entries, step.state)
        return ops.where(self._or_free(allowed), logits, BANNED)

    def update(self, state: Place, tokens: Tensor) -> Place:
        """A token that was forced on a row ends it, unless it adds no text."""
        columns = self._columns_of(ops.maximum(tokens, 0)[:, None])
        entries = self._entries(state, columns)
        allowed, textless = self._fits(entries, state), columns == layout.SPECIAL
        edge = 2 + 2 * (entries // layout.STATUSES % layout.EDGES)
        edge = state.state + ops.where(allowed, edge, 0)
        slack, dead = self._read(edge + 1), ops.zeros_like(edge) + layout.DEAD
        slack = ops.where(slack < 0, state.slack - entries // layout.PER_SLACK, slack)
        stuck = ops.where(textless, state.state, self._read(dead))
        return Place(
            ops.where(allowed, self._read(edge), stuck),
            ops.where(allowed, slack, state.slack),
        )

    def completion(self, tokens: Tensor | None, step: Step) -> Completion:
        if tokens is None:
            status = self._read(step.state.state + 1)
        else:
            entries = self._entries(
                step.state, self._columns_of(ops.maximum(tokens, 0))
            )
            status = ops.where(self._fits(entries, step.state), entries, 0)
            status = status % layout.STATUSES
        final = status == layout.FINAL
        if self._bound is not None:
            final = ops.logical_and(final, self._bound)
        return Completion(self._or_free(status >= layout.COMPLETE), final)

    def _read(self, pointers: Tensor) -> Tensor:
        return backend.gather(self.params["table"], self._base + pointers)

    def _columns_of(self, tokens: Tensor) -> Tensor:
        return self._read(layout.COLUMNS + ops.minimum(tokens, self._size))

    def _entries(self, place: Place, columns: Tensor) -> Tensor:
        return self._read(self._read(place.state) + columns)

    def _fits(self, entries: Tensor, place: Place) -> Tensor:
        slack = ops.minimum(place.slack, layout.MOST_USED)
        return entries < (slack + 1) * layout.PER_SLACK

    def _or_free(self, condition: Tensor) -> Tensor:
        if self._bound is None:
            return condition
        return ops.logical_or(condition, ops.logical_not(self._bound))
