"""The exact set of tokens that a cut by mass keeps, found without sorting."""

import functools

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits import blocks
from keras_samplers.logits.scores import BANNED, SLACK, usable

SMALLEST_P, KEEP_ALL = 1e-30, 2.0
_INFINITY_BITS = 0x7F800000
_CANDIDATES, _HALVINGS = 64, 14


def kept_mass(p: float) -> float:
    """A sampler's `p`, as `nucleus` takes it."""
    return KEEP_ALL if p == 1.0 else max(p * (1.0 - SLACK), SMALLEST_P)


def _nth_float(n: Tensor) -> Tensor:
    """Counts through the float32 numbers in order, with 0 at zero."""
    magnitude = backend.float_from_bits(ops.abs(n))
    return ops.where(n < 0, -magnitude, magnitude)


def _mass_above(ranks: Tensor, weights: Tensor, threshold: Tensor) -> Tensor:
    return ops.sum(ops.where(ranks > threshold, weights, 0.0), axis=-1, keepdims=True)


def nucleus(ranks: Tensor, weights: Tensor, top_p: Tensor) -> Tensor:
    """Zeroes each weight that has at least `top_p` of the mass ranked ahead of it.

    Bisects on the rank of the last token kept: 32 passes over the vocabulary.

    Args:
        ranks: `[R, V]`. Higher ranks come first, then lower indices.
        weights: `[R, V]`, not negative.
        top_p: `[R, 1]`, positive. Above 1 it keeps all.
    """
    target = top_p * ops.sum(weights, axis=-1, keepdims=True)

    def halve(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        round_, low, high = state
        middle = low // 2 + high // 2 + low % 2  # `low + high` would overflow.
        fits = _mass_above(ranks, weights, _nth_float(middle)) < target
        return round_ + 1, ops.where(fits, low, middle), ops.where(fits, middle, high)

    top = ops.zeros_like(target, dtype="int32") + _INFINITY_BITS
    _, _, high = backend.repeat(
        33, lambda state: state[0] < 33, halve, (ops.zeros((), "int32"), -top, top)
    )
    last = _nth_float(high)
    tied = ops.where(ranks == last, weights, 0.0)
    # Equal tokens are counted, since a long sum of their weights would drift.
    counts = ops.cumsum(ops.cast(tied > 0.0, "int32"), axis=-1)
    mean = ops.sum(tied, axis=-1, keepdims=True) / ops.maximum(
        ops.cast(counts[:, -1:], "float32"), 1.0
    )
    ahead = _mass_above(ranks, weights, last) + mean * ops.cast(counts - 1, "float32")
    return ops.where(ranks > last, weights, ops.where(ahead < target, tied, 0.0))


def top_p_nucleus(scores: Tensor, weights: Tensor, top_p: Tensor) -> Tensor:
    """`nucleus` for weights that rise with the scores, to at most 1.

    A few passes narrow the cut down to some tokens, and a top-k then finds it among
    them. Only where many tie at the cut does it take the long way.
    """

    @functools.cache
    def found() -> tuple[Tensor, Tensor, Tensor]:
        """The last kept score and id `[R, 1]`, and whether they are sure."""
        target, high, ahead = _narrowed(weights, top_p)
        lighter = ops.where(weights > high, BANNED, scores)
        best, ids = blocks.top_k(lighter, _CANDIDATES)
        own = backend.gather_each(weights, ops.minimum(ids, weights.shape[1] - 1))
        own = ops.where(usable(best), own, 0.0)
        ends = ahead + ops.cumsum(own, axis=-1)
        kept = ops.sum(ops.cast(ends < target, "int32"), axis=-1, keepdims=True)
        last = ops.minimum(kept, ids.shape[1] - 1)
        sure = ops.logical_or(ends[:, -1:] >= target, top_p > 1.0)
        return backend.gather_each(best, last), backend.gather_each(ids, last), sure

    def cut() -> Tensor:
        score, last, _ = found()
        score = ops.where(top_p > 1.0, BANNED, score)
        within = backend.arange(scores.shape[1])[None] <= last
        kept = ops.logical_or(scores > score, ops.logical_and(scores == score, within))
        return ops.where(kept, weights, 0.0)

    return backend.choose(
        lambda: ops.all(found()[2]), cut, lambda: nucleus(scores, weights, top_p)
    )


def _narrowed(weights: Tensor, top_p: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mass to keep, a weight not far above the cut, and the mass above that."""
    in_blocks = blocks.in_blocks(weights, 0.0)  # Sums over them are faster.

    def total(x: Tensor) -> Tensor:
        return ops.sum(ops.sum(x, axis=-1), axis=-1, keepdims=True)

    whole = total(in_blocks)
    target = top_p * whole

    def wide(state: tuple[Tensor, ...]) -> Tensor:
        _, low, _, ahead = state
        return ops.logical_and(target - ahead > _CANDIDATES * low, top_p < 1.0)

    def halve(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        round_, low, high, ahead = state
        middle = ops.sqrt(low * high)
        above = total(ops.where(in_blocks > middle[:, :, None], in_blocks, 0.0))
        fits = ops.logical_and(wide(state), above < target)
        low = ops.where(ops.logical_and(wide(state), above >= target), middle, low)
        high, ahead = ops.where(fits, middle, high), ops.where(fits, above, ahead)
        return round_ + 1, low, high, ahead

    # Tokens that are all lighter than this cannot hold the mass that is dropped.
    low = ops.maximum((whole - target) / weights.shape[1], 1e-20)
    first = ops.zeros((), "int32"), low, ops.ones_like(low), ops.zeros_like(low)
    _, _, high, ahead = backend.repeat(
        _HALVINGS,
        lambda x: ops.logical_and(x[0] < _HALVINGS, ops.any(wide(x))),
        halve,
        first,
    )
    return target, high, ahead
