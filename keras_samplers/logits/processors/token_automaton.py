"""Constraints: each row runs an automaton, which bans the tokens that cannot follow.

After Willard and Louf 2023, "Efficient Guided Generation for Large Language Models".
`datatypes/table_layout.py` describes the table that holds the automaton.
"""

import functools
from typing import NamedTuple

import numpy as np

from keras_samplers import backend
from keras_samplers.arguments import size_limits
from keras_samplers.backend import ops
from keras_samplers.datatypes import table_layout as layout
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.table_layout import TokenTable
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import capacity
from keras_samplers.logits.processors.base import Completion, Processor, ProcessorStep
from keras_samplers.logits.scores import BANNED

_MIN_SHARED_SIZE = 2**22  # In entries. Most constraints fit, and so share a program.


def join_tables(
    tables: tuple[TokenTable, ...], shared: bool
) -> tuple[dict[str, Tensor], np.ndarray]:
    """Concatenates the tables of a batch's constraints.

    For a `shared` program, the result is padded to one of a few sizes.

    Returns:
        The entry of `Batch.tables` that turns `TokenAutomaton` on, and the index at
        which each of `tables` begins in it.
    """
    return _join_shared(tables) if shared else _join(tables, pad=False)


@functools.lru_cache(maxsize=4)
def _join_shared(
    tables: tuple[TokenTable, ...],
) -> tuple[dict[str, Tensor], np.ndarray]:
    return backend.outside_trace(lambda: _join(tables, pad=True))


def _join(
    tables: tuple[TokenTable, ...], pad: bool
) -> tuple[dict[str, Tensor], np.ndarray]:
    *bases, size = np.cumsum([0, *(len(table.array) for table in tables)]).tolist()
    if 4 * size > size_limits.BATCH_TABLE_BYTES:
        raise ValueError(
            "The constraints of one batch must fit in 1 GB; lower `batch_size`. "
            f"Received: {len(tables)} constraints of {size * 4e-9:.1f} GB"
        )
    array = np.zeros(max(capacity(size), _MIN_SHARED_SIZE) if pad else size, "int32")
    for table, base in zip(tables, bases, strict=True):
        table.write(array[base:])
    batch_tables = TokenAutomaton.qualify({"table": ops.convert_to_tensor(array)})
    return batch_tables, np.array(bases)


class AutomatonPosition(NamedTuple):
    """Where the rows are in their automata. Each field is int32 `[R, 1]`."""

    state: Tensor  # A pointer to the state, in the row's table.
    slack: Tensor  # What is left of a length limit, such as a string's `maxLength`.


# How many forced tokens have been read, the position after them, and those tokens.
_ForcedLoop = tuple[Tensor, AutomatonPosition, Tensor]


class TokenAutomaton(Processor):
    """Bans the tokens that a row's constraint does not allow next.

    A batch gives it the table from `join_tables`, and optionally `batch_params`.
    """

    max_stops = None

    def __init__(self, *args: Tensor) -> None:
        super().__init__(*args)
        self._base: Tensor = 0
        self._is_constrained = None  # bool `[R, 1]`, or `None` if all rows are.
        if (base := self.params.get("base")) is not None:
            self._is_constrained = base[:, None] >= 0
            self._base = ops.maximum(base, 0)[:, None]
        self._token_count = self._read(ops.full((1, 1), layout.SIZE, "int32"))
        self._all_columns = self.precompute(
            lambda vocab_size: self._columns_of(backend.arange(vocab_size)[None])
        )

    @classmethod
    def batch_params(
        cls, *, base: Tensor | None = None, start: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Returns the entries of `Batch.params` that choose each row's constraint.

        Args:
            base: int32 `[R]`, where each row's table begins among those that were
                joined, or -1 for a row without a constraint. By default it is 0.
            start: int32 `[R]`, the entry of the table's header that points to the row's
                first state: `FIRST`, or by default `START`.
        """
        params = {"base": base, "start": start}
        return cls.qualify({name: x for name, x in params.items() if x is not None})

    def init(self, context: Context) -> AutomatonPosition:
        zeros = ops.zeros_like(context.token_ids[:, :1])
        start = self.params.get("start")
        header_entry = layout.START if start is None else start[:, None]
        return AutomatonPosition(state=self._read(zeros + header_entry), slack=zeros)

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        position = self._within_table(step.state)
        entries = self._entries(position, self._all_columns(logits.shape[-1]))
        allowed = self._is_allowed(entries, position)
        return ops.where(self._or_unconstrained(allowed), logits, BANNED)

    def update(self, state: AutomatonPosition, tokens: Tensor) -> AutomatonPosition:
        """Follows each token's edge.

        A token that is not allowed, but was forced on a row, leads to the dead state.
        If it has no text, the row stays where it is instead.
        """
        state = self._within_table(state)
        columns = self._columns_of(ops.maximum(tokens, 0)[:, None])
        entries = self._entries(state, columns)
        allowed = self._is_allowed(entries, state)
        has_no_text = columns == layout.SPECIAL
        edge_number = entries // layout.STATUSES % layout.EDGES
        edge_offset = layout.FIRST_EDGE + 2 * edge_number
        edge = state.state + ops.where(allowed, edge_offset, 0)
        new_slack = self._read(edge + 1)  # -1 means that the old slack carries on.
        remaining_slack = state.slack - entries // layout.PER_SLACK
        new_slack = ops.where(new_slack < 0, remaining_slack, new_slack)
        dead_state = self._read(ops.zeros_like(edge) + layout.DEAD)
        state_if_forced = ops.where(has_no_text, state.state, dead_state)
        return AutomatonPosition(
            state=ops.where(allowed, self._read(edge), state_if_forced),
            slack=ops.where(allowed, new_slack, state.slack),
        )

    def completion(self, tokens: Tensor | None, step: ProcessorStep) -> Completion:
        position = self._within_table(step.state)
        if tokens is None:
            status = self._read(position.state + layout.STATUS)
        else:
            entries = self._entries(position, self._columns_of(ops.maximum(tokens, 0)))
            entries = ops.where(self._is_allowed(entries, position), entries, 0)
            status = entries % layout.STATUSES
        final = status == layout.FINAL
        if self._is_constrained is not None:
            final = ops.logical_and(final, self._is_constrained)
        return Completion(self._or_unconstrained(status >= layout.COMPLETE), final)

    def forced_tokens(self, state: AutomatonPosition, count: int) -> Tensor:
        def next_token(position: AutomatonPosition) -> Tensor:
            return self._read(position.state + layout.FORCED_TOKEN)

        def extend(loop: _ForcedLoop) -> _ForcedLoop:
            offset, position, tokens = loop
            token = next_token(position)
            moved = self.update(position, token[:, 0])
            # A row at the end of its forced text stays there.
            position = AutomatonPosition(
                state=ops.where(token >= 0, moved.state, position.state),
                slack=ops.where(token >= 0, moved.slack, position.slack),
            )
            tokens = ops.where(backend.arange(count) == offset, token, tokens)
            return offset + 1, position, tokens

        def has_more(loop: _ForcedLoop) -> Tensor:
            offset, position, _ = loop
            return ops.logical_and(offset < count, ops.any(next_token(position) >= 0))

        none = ops.tile(ops.zeros_like(state.state) - 1, (1, count))
        start = ops.zeros((), "int32"), self._within_table(state), none
        return backend.repeat(count, has_more, extend, start)[2]

    def _within_table(self, position: AutomatonPosition) -> AutomatonPosition:
        """Puts each row without a constraint in the dead state of the first table.

        Such a row reads that table only because all rows run the same ops. Its pointer
        may come from another batch, whose first table was a different one.
        """
        if self._is_constrained is None:
            return position
        dead_state = self._read(ops.zeros_like(position.state) + layout.DEAD)
        state = ops.where(self._is_constrained, position.state, dead_state)
        return position._replace(state=state)

    def _read(self, pointers: Tensor) -> Tensor:
        """Reads each row's table at `pointers` `[R, n]`."""
        return backend.gather(self.params["table"], self._base + pointers)

    def _columns_of(self, tokens: Tensor) -> Tensor:
        """Returns each token's column. All ids beyond the tokenizer's share one."""
        return self._read(layout.COLUMNS + ops.minimum(tokens, self._token_count))

    def _entries(self, position: AutomatonPosition, columns: Tensor) -> Tensor:
        """Returns the entries for `columns`, in the table row of each current state."""
        return self._read(self._read(position.state) + columns)

    def _is_allowed(self, entries: Tensor, position: AutomatonPosition) -> Tensor:
        """Whether the slack suffices for each entry. It never does for a banned one."""
        slack = ops.minimum(position.slack, layout.MOST_USED)
        return entries < (slack + 1) * layout.PER_SLACK

    def _or_unconstrained(self, condition: Tensor) -> Tensor:
        """Makes `condition` true in the rows that have no constraint."""
        if self._is_constrained is None:
            return condition
        return ops.logical_or(condition, ops.logical_not(self._is_constrained))
