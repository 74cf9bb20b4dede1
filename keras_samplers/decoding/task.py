"""What a search is asked to do: everything that stays fixed while it runs."""

from typing import NamedTuple

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows


def positions(buffer: Tensor) -> Tensor:
    """`[1, T]`: 0, 1, 2, ... along the buffer's last axis."""
    return ops.arange(ops.shape(buffer)[-1], dtype="int32")[None]


def ends(mask: Tensor) -> Tensor:
    """The last marked position of each row plus one; 0 if none is marked."""
    return ops.max(ops.where(mask, positions(mask) + 1, 0), axis=-1)


def _running_count(mask: Tensor) -> Tensor:
    return ops.cumsum(ops.cast(mask, "int32"), axis=-1)


class Task(NamedTuple):
    """Prompts in a buffer. A position is kept, free, or else padding.

    All rows move through the buffer in step, and fill their free positions in order.
    So the number of tokens that a sequence has generated tells where they are.
    """

    token_ids: Tensor  # int32 [B, T]
    kept: Tensor  # bool [B, T]
    free: Tensor  # bool [B, T]
    start: Tensor  # int32 []: the first position that the model is asked about.
    limits: Tensor  # int32 [B]: tokens to generate, at most the free positions.
    stop_ids: Tensor | None  # int32 [1, S]
    seeds: Tensor | None  # int32 [B, 3], see `noise.make_keys`.
    # int32 [states, V]: an automaton that each sequence runs from state 0. An entry is
    # twice the next state, plus 1 if the token ends the sequence.
    stop_table: Tensor | None = None
    hidden: Tensor | None = None  # [B, T, width]: the prompts' hidden states.

    @classmethod
    def build(
        cls,
        token_ids: Tensor,
        kept: Tensor,
        *,
        start: Tensor | None = None,
        max_new_tokens: Tensor | None = None,
        stop_ids: Tensor | None = None,
        seeds: Tensor | None = None,
    ) -> "Task":
        """Frees what is not kept from `start` on, or else from each prompt's end."""
        if start is None:
            prompt_ends = ends(kept)
            free = positions(kept) >= prompt_ends[:, None]
            start = ops.min(prompt_ends)
        else:
            free = ops.logical_and(positions(kept) >= start, ops.logical_not(kept))
        limits = ops.sum(ops.cast(free, "int32"), axis=-1)
        if max_new_tokens is not None:
            limits = ops.minimum(limits, ops.maximum(max_new_tokens, 0))
        token_ids = ops.cast(token_ids, "int32")
        return cls(token_ids, kept, free, start, limits, stop_ids, seeds)

    def repeat(self, times: int) -> "Task":
        shared = {"stop_ids": self.stop_ids, "stop_table": self.stop_table}
        own = self._replace(**dict.fromkeys(shared), hidden=None)
        return rows.repeat(own, times)._replace(**shared)

    def is_free(self, index: Tensor) -> Tensor:
        """bool `[B]`, false outside the buffer."""
        return ops.any(ops.logical_and(self.free, positions(self.free) == index), -1)

    def is_stop(self, tokens: Tensor) -> Tensor:
        """Whether each of `tokens`, of any shape, is a stop id."""
        if self.stop_ids is None:
            return ops.zeros_like(tokens, dtype="bool")
        return ops.any(tokens[..., None] == self.stop_ids[0], axis=-1)

    def history_lengths(self) -> Tensor:
        """int32 `[B, T]`: how many tokens come before each position, padding aside."""
        return _running_count(ops.logical_or(self.kept, self.free)) - 1

    def generated(self, counts: Tensor) -> Tensor:
        """bool `[B, T]`: where the first `counts` `[B]` generated tokens are."""
        return ops.logical_and(self.free, _running_count(self.free) <= counts[:, None])

    def next_free(self, counts: Tensor) -> Tensor:
        """bool `[B, T]`: the position that follows those, if there is one."""
        following = _running_count(self.free) == counts[:, None] + 1
        return ops.logical_and(self.free, following)

    def lengths(self, counts: Tensor, stopped: Tensor) -> Tensor:
        """int32 `[B]`: the last token's position plus one.

        Kept tokens that directly follow the generated ones belong to the sequence,
        unless it `stopped` before them.
        """
        reached = ops.logical_and(
            _running_count(self.free) <= counts[:, None],
            ops.logical_not(stopped)[:, None],
        )
        kept = ops.logical_and(self.kept, reached)
        return ends(ops.logical_or(kept, self.generated(counts)))
