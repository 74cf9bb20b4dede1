"""Finds patterns at the end of each row's history, at a cost linear in its length."""

from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import scatter


def latest_first(token_ids: Tensor, mask: Tensor, spare: int) -> Tensor:
    """`[R, T + spare]`: the marked tokens from the last to the first, then -1."""
    seen = ops.cumsum(ops.cast(mask, "int32"), axis=-1)
    ages = ops.where(mask, seen[:, -1:] - seen, -1)
    return scatter(ages, token_ids + 1, ops.shape(token_ids)[1] + spare) - 1


def matches(latest: Tensor, size: int) -> Tensor:
    """bool `[R, T, size]`: compares the history's end with each earlier place.

    `[r, t, i]` says whether the token `i + 1` before `latest[r, t]` equals
    `latest[r, i]`. `latest` is from `latest_first`, with `size + 1` spare places.
    """
    length = ops.shape(latest)[1] - size - 1
    ages = ops.arange(length, dtype="int32")[:, None] + backend.arange(1, size + 1)
    before = backend.gather(latest, ages, axis=1)
    return ops.logical_and(before == latest[:, None, :size], before >= 0)


def match_lengths(latest: Tensor, size: int) -> Tensor:
    """int32 `[R, T]`: how many of `matches` hold in a row, from the first on."""
    return ops.min(
        ops.where(matches(latest, size), size, backend.arange(size)), axis=-1
    )


def completing(token_ids: Tensor, mask: Tensor, sequences: Tensor) -> Tensor:
    """For each sequence, its last id if the rest of it ends the history; else -1.

    `sequences` is `[R, n, width]`. Each is reversed, and then padded with -1.
    """
    heads, width = sequences[:, :, 1:], sequences.shape[2]
    if width == 1:
        return sequences[:, :, 0]
    latest = latest_first(token_ids, mask, width)[:, None, : width - 1]
    same = ops.logical_or(latest == heads, heads < 0)
    return ops.where(ops.all(same, axis=-1), sequences[:, :, 0], -1)


def continuation(
    token_ids: Tensor, mask: Tensor, size: int, count: int
) -> tuple[Tensor, Tensor]:
    """Whether the end of each history occurred before, and the `count` tokens after.

    It takes the longest match of up to `size` tokens, and the latest among equals.
    Where the tokens after it run out, they repeat.
    """
    latest = latest_first(token_ids, mask, size + 1)
    matched = match_lengths(latest, size)
    period = backend.argmax(ops.cast(matched, "float32"))[:, None] + 1
    tokens = backend.gather_each(latest, period - 1 - backend.arange(count) % period)
    return ops.max(matched, axis=-1) > 0, ops.maximum(tokens, 0)


class Repeats(NamedTuple):
    """Where the end of each history occurred before. It follows a new token cheaply.

    Both fields are int32 `[R, T]`, and run from the latest token to the first.
    """

    tokens: Tensor  # The id plus one, and 0 before the history.
    lengths: Tensor  # How many tokens before that one equal the end of the history.

    @classmethod
    def of(cls, token_ids: Tensor, mask: Tensor, longest: int) -> "Repeats":
        """Lengths above `longest` may be given as `longest`."""
        latest = latest_first(token_ids, mask, longest + 1)
        both = latest[:, : -longest - 1] + 1, match_lengths(latest, longest)
        return cls(*(ops.reshape(x, ops.shape(token_ids)) for x in both))

    def extend(self, tokens: Tensor) -> "Repeats":
        new = tokens[:, None] + 1
        lengths = ops.where(self.tokens == new, self.lengths + 1, 0)
        return Repeats(ops.concatenate([new, self.tokens[:, :-1]], axis=1), lengths)


def without_padding(x: Tensor, padding: Tensor, length: int) -> Tensor:
    """`[R, length]` of `x` `[R, T]`, each row rolled left by its `padding`."""
    places = (padding[:, None] + backend.arange(length)) % x.shape[1]
    return backend.gather_each(x, places)
