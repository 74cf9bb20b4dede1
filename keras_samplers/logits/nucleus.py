"""The exact set of tokens that a cut by mass keeps, found without sorting."""

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.scores import SLACK

SMALLEST_P, KEEP_ALL = 1e-30, 2.0
_INFINITY_BITS = 0x7F800000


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
