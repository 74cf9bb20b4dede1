"""Finds patterns at the end of each row's history, at a cost linear in its length."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import spread

_ANY = -2


def latest_first(token_ids: Tensor, mask: Tensor, spare: int) -> Tensor:
    """`[R, T + spare]`: the marked tokens from the last to the first, then -1."""
    seen = ops.cumsum(ops.cast(mask, "int32"), axis=-1)
    ages = ops.where(mask, seen[:, -1:] - seen, -1)
    return spread(ages, token_ids + 1, ops.shape(token_ids)[1] + spare) - 1


def repeating(latest: Tensor, size: int) -> Tensor:
    """The ids `[R, T]` that would repeat an n-gram of `size`; -1 elsewhere.

    `latest` is from `latest_first`, with at least `size` spare places.
    """
    length = ops.shape(latest)[1] - size
    ages = ops.arange(length, dtype="int32")[:, None] + backend.arange(1, size)
    tokens = latest[:, :-size]
    if size == 1:
        return tokens
    before = backend.gather(latest, ages, axis=1)  # [R, T, size - 1]
    same = ops.logical_and(before == latest[:, None, : size - 1], before >= 0)
    return ops.where(ops.all(same, axis=-1), tokens, -1)


def completing(latest: Tensor, sequences: Sequence[Sequence[int]]) -> Tensor:
    """For each of `sequences`, its last id if the rest ends the history; else -1.

    `latest` has at least as many spare places as the longest sequence.
    """
    width = max(map(len, sequences))
    heads = np.full((len(sequences), width), _ANY, "int32")
    for head, sequence in zip(heads, sequences, strict=True):
        head[: len(sequence) - 1] = sequence[-2::-1]
    same = ops.logical_or(
        latest[:, None, :width] == backend.constant(heads), heads == _ANY
    )
    last = np.array([sequence[-1] for sequence in sequences], "int32")
    return ops.where(ops.all(same, axis=-1), last, -1)


def continuation(
    token_ids: Tensor, mask: Tensor, size: int, count: int
) -> tuple[Tensor, Tensor]:
    """Whether the end of each history occurred before, and the `count` tokens after.

    It takes the longest match of up to `size` tokens, and the latest among equals.
    Where the tokens after it run out, they repeat.
    """
    latest = latest_first(token_ids, mask, size + 1)
    length = ops.shape(token_ids)[1]
    ages = ops.arange(length, dtype="int32")[:, None] + backend.arange(1, size + 1)
    before = backend.gather(latest, ages, axis=1)  # [R, T, size]
    same = ops.logical_and(before == latest[:, None, :size], before >= 0)
    matched = ops.min(ops.where(same, size, backend.arange(size)), axis=-1)
    period = backend.argmax(ops.cast(matched, "float32"))[:, None] + 1
    tokens = backend.gather_each(latest, period - 1 - backend.arange(count) % period)
    return ops.max(matched, axis=-1) > 0, ops.maximum(tokens, 0)
