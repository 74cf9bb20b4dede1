"""Finds patterns at the end of each row's history, at a cost linear in its length.

A token's age is the number of tokens that follow it in the history, without padding.
"""

from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.scatter import scatter


def _latest_first(token_ids: Tensor, mask: Tensor, extra: int) -> Tensor:
    """Returns `[R, T + extra]`: the tokens under `mask` by age, padded with -1."""
    counts = ops.cumsum(ops.cast(mask, "int32"), axis=-1)
    ages = ops.where(mask, counts[:, -1:] - counts, -1)
    return scatter(ages, token_ids + 1, ops.shape(token_ids)[1] + extra) - 1


def _match_lengths(latest: Tensor, size: int) -> Tensor:
    """Returns int32 `[R, T]`: how many tokens before each equal the history's end.

    Args:
        latest: From `_latest_first`, with `extra=size + 1`.
        size: The most tokens to compare.
    """
    length = ops.shape(latest)[1] - size - 1
    ages = ops.arange(length, dtype="int32")[:, None] + backend.arange(1, size + 1)
    # `before[r, t, i]` is the token `i + 1` positions before the token of age `t`.
    before = backend.gather(latest, ages, axis=1)
    matches = ops.logical_and(before == latest[:, None, :size], before >= 0)
    return ops.min(ops.where(matches, size, backend.arange(size)), axis=-1)


def completing_ids(token_ids: Tensor, mask: Tensor, sequences: Tensor) -> Tensor:
    """Returns `[R, n]`: the token that would complete each of `sequences`, or -1.

    That is a sequence's last id, if the history ends with all its other ids.

    Args:
        token_ids: int32 `[R, T]`.
        mask: bool `[R, T]`, which of them are history.
        sequences: int32 `[R, n, width]`. Each is reversed, and then padded with -1.
    """
    width = sequences.shape[2]
    if width == 1:
        return sequences[:, :, 0]
    prefixes = sequences[:, :, 1:]
    latest = _latest_first(token_ids, mask, width)[:, None, : width - 1]
    matches = ops.logical_or(latest == prefixes, prefixes < 0)
    return ops.where(ops.all(matches, axis=-1), sequences[:, :, 0], -1)


def continuation(
    token_ids: Tensor, mask: Tensor, size: int, count: int
) -> tuple[Tensor, Tensor]:
    """Looks for an earlier occurrence of each history's end, and reads on from there.

    It takes the longest match of up to `size` tokens, and the latest among equals.

    Returns:
        bool `[R]`, whether there is a match; and int32 `[R, count]`, the tokens that
        followed it. If the history runs out, those tokens repeat.
    """
    latest = _latest_first(token_ids, mask, size + 1)
    lengths = _match_lengths(latest, size)
    period = backend.argmax(ops.cast(lengths, "float32"))[:, None] + 1
    tokens = backend.gather_each(latest, period - 1 - backend.arange(count) % period)
    return ops.max(lengths, axis=-1) > 0, ops.maximum(tokens, 0)


class Repeats(NamedTuple):
    """Where the end of each history occurred before. A new token updates it cheaply.

    Both fields are int32 `[R, T]`, and run from the latest token to the first.
    """

    tokens: Tensor  # The id plus one, or 0 past the start of the history.
    lengths: Tensor  # How many tokens before that one equal the end of the history.

    @classmethod
    def from_history(cls, token_ids: Tensor, mask: Tensor, longest: int) -> "Repeats":
        """Reads a whole history. Lengths above `longest` are capped at it."""
        latest = _latest_first(token_ids, mask, longest + 1)
        tokens = latest[:, : -longest - 1] + 1
        lengths = _match_lengths(latest, longest)
        shape = ops.shape(token_ids)
        return cls(ops.reshape(tokens, shape), ops.reshape(lengths, shape))

    def extend(self, tokens: Tensor) -> "Repeats":
        """Returns the repeats once `tokens` `[R]` are appended to the histories."""
        newest = tokens[:, None] + 1
        lengths = ops.where(self.tokens == newest, self.lengths + 1, 0)
        return Repeats(ops.concatenate([newest, self.tokens[:, :-1]], axis=1), lengths)


def without_padding(x: Tensor, padding: Tensor, length: int) -> Tensor:
    """Rolls each row of `x` `[R, T]` left by its `padding`, and keeps `[R, length]`."""
    indices = (padding[:, None] + backend.arange(length)) % x.shape[1]
    return backend.gather_each(x, indices)
