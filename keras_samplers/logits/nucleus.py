"""Finds exactly which tokens a cut by probability mass keeps, without sorting."""

import functools
from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits import blocks
from keras_samplers.logits.scores import BANNED, SLACK, usable

SMALLEST_P = 1e-30
KEEP_ALL = 2.0  # A share of the mass that no rounding can reach.
_INFINITY_BITS = 0x7F800000
_BISECTIONS = 33  # Enough to single out any float32.
_CANDIDATES = 64  # The tokens among which `top_p_nucleus` looks for the cut.
_NARROWINGS = 14  # The most passes that it takes to get there.


def kept_mass(p: float) -> float:
    """Converts a sampler's `p` to the `top_p` that the functions here take."""
    return KEEP_ALL if p == 1.0 else max(p * (1.0 - SLACK), SMALLEST_P)


def _nth_float(n: Tensor) -> Tensor:
    """Maps integers to the float32 numbers in ascending order, with 0 mapped to 0.0."""
    magnitude = backend.float_from_bits(ops.abs(n))
    return ops.where(n < 0, -magnitude, magnitude)


def _mass_above(ranks: Tensor, weights: Tensor, threshold: Tensor) -> Tensor:
    return ops.sum(ops.where(ranks > threshold, weights, 0.0), axis=-1, keepdims=True)


def nucleus(ranks: Tensor, weights: Tensor, top_p: Tensor) -> Tensor:
    """Zeroes each weight that has at least `top_p` of the mass ranked ahead of it.

    It bisects on the rank of the last token to keep, in 33 passes over the vocabulary.

    Args:
        ranks: float32 `[R, V]`. Higher ranks come first, then lower indices.
        weights: `[R, V]`, not negative.
        top_p: `[R, 1]`, positive. A value above 1 keeps all.
    """
    target = top_p * ops.sum(weights, axis=-1, keepdims=True)

    def bisect(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        round_, low, high = state
        middle = low // 2 + high // 2 + low % 2  # `low + high` would overflow.
        too_little = _mass_above(ranks, weights, _nth_float(middle)) < target
        low = ops.where(too_little, low, middle)
        high = ops.where(too_little, middle, high)
        return round_ + 1, low, high

    infinity = ops.zeros_like(target, dtype="int32") + _INFINITY_BITS
    initial = ops.zeros((), "int32"), -infinity, infinity
    _, _, high = backend.repeat(
        _BISECTIONS, lambda state: state[0] < _BISECTIONS, bisect, initial
    )
    last_rank = _nth_float(high)
    tied = ops.where(ranks == last_rank, weights, 0.0)
    # Tied tokens are counted, since a long sum of their weights would drift.
    tie_counts = ops.cumsum(ops.cast(tied > 0.0, "int32"), axis=-1)
    tie_total = ops.maximum(ops.cast(tie_counts[:, -1:], "float32"), 1.0)
    tie_weight = ops.sum(tied, axis=-1, keepdims=True) / tie_total
    ties_ahead = tie_weight * ops.cast(tie_counts - 1, "float32")
    ahead = _mass_above(ranks, weights, last_rank) + ties_ahead
    return ops.where(ranks > last_rank, weights, ops.where(ahead < target, tied, 0.0))


class _LastKept(NamedTuple):
    """The last token in each row's nucleus. Each field is `[R, 1]`."""

    score: Tensor
    id: Tensor
    is_exact: Tensor  # False if the nucleus reaches beyond the candidates.


def top_p_nucleus(scores: Tensor, weights: Tensor, top_p: Tensor) -> Tensor:
    """A faster `nucleus`, for weights that rise with the scores and are at most 1.

    A few passes narrow the cut down to some candidates, and a top-k then finds it among
    them. It falls back on `nucleus` only where many tokens tie at the cut.
    """

    @functools.cache
    def last_kept() -> _LastKept:
        target, high, ahead = _narrow_down(weights, top_p)
        lighter_scores = ops.where(weights > high, BANNED, scores)
        top_scores, ids = blocks.top_k(lighter_scores, _CANDIDATES)
        safe_ids = ops.minimum(ids, weights.shape[1] - 1)
        top_weights = backend.gather_each(weights, safe_ids)
        top_weights = ops.where(usable(top_scores), top_weights, 0.0)
        ends = ahead + ops.cumsum(top_weights, axis=-1)
        short = ops.sum(ops.cast(ends < target, "int32"), axis=-1, keepdims=True)
        index = ops.minimum(short, ids.shape[1] - 1)
        return _LastKept(
            score=backend.gather_each(top_scores, index),
            id=backend.gather_each(ids, index),
            is_exact=ops.logical_or(ends[:, -1:] >= target, top_p > 1.0),
        )

    def cut_at_last_kept() -> Tensor:
        last = last_kept()
        floor = ops.where(top_p > 1.0, BANNED, last.score)
        wins_tie = backend.arange(scores.shape[1])[None] <= last.id
        keep = ops.logical_or(
            scores > floor, ops.logical_and(scores == floor, wins_tie)
        )
        return ops.where(keep, weights, 0.0)

    return backend.shortcut_if(
        lambda: ops.all(last_kept().is_exact),
        cut_at_last_kept,
        lambda: nucleus(scores, weights, top_p),
    )


class _Bracket(NamedTuple):
    """Two weights between which each row's cut lies."""

    round: Tensor  # int32 []
    low: Tensor  # [R, 1]
    high: Tensor  # [R, 1]
    ahead: Tensor  # [R, 1]: the mass of the tokens that are heavier than `high`.


def _narrow_down(weights: Tensor, top_p: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Bisects on the weight at the cut, until `_CANDIDATES` tokens are sure to span it.

    Returns:
        The mass to keep, a weight not far above the cut, and the mass of the tokens
        that are heavier than that weight. Each is `[R, 1]`.
    """
    blocked = blocks.in_blocks(weights, 0.0)  # Sums over blocks are faster.

    def total(x: Tensor) -> Tensor:
        return ops.sum(ops.sum(x, axis=-1), axis=-1, keepdims=True)

    whole_mass = total(blocked)
    target = top_p * whole_mass

    def is_wide(bracket: _Bracket) -> Tensor:
        missing = target - bracket.ahead
        return ops.logical_and(missing > _CANDIDATES * bracket.low, top_p < 1.0)

    def unfinished(bracket: _Bracket) -> Tensor:
        return ops.logical_and(bracket.round < _NARROWINGS, ops.any(is_wide(bracket)))

    def bisect(bracket: _Bracket) -> _Bracket:
        middle = ops.sqrt(bracket.low * bracket.high)
        above = total(ops.where(blocked > middle[:, :, None], blocked, 0.0))
        wide = is_wide(bracket)
        cut_is_lower = ops.logical_and(wide, above < target)
        cut_is_higher = ops.logical_and(wide, above >= target)
        return _Bracket(
            round=bracket.round + 1,
            low=ops.where(cut_is_higher, middle, bracket.low),
            high=ops.where(cut_is_lower, middle, bracket.high),
            ahead=ops.where(cut_is_lower, above, bracket.ahead),
        )

    # Tokens that are all lighter than this cannot hold the mass that is dropped.
    low = ops.maximum((whole_mass - target) / weights.shape[1], 1e-20)
    initial = _Bracket(
        ops.zeros((), "int32"), low, ops.ones_like(low), ops.zeros_like(low)
    )
    bracket = backend.repeat(_NARROWINGS, unfinished, bisect, initial)
    return target, bracket.high, bracket.ahead
