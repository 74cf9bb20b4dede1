"""Draws one token per row without sorting the vocabulary."""

import math
from typing import NamedTuple

import numpy as np

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.blocks import Blocks, in_blocks
from keras_samplers.logits.noise import Noise
from keras_samplers.logits.scores import BANNED, log_weights, peak, weights

_CHANCE_OF_FAILURE = 1e-12


def rejection_rounds(top_p: float) -> int:
    """Returns how many rounds of rejection suffice for all but one row in 10**12.

    Each round shrinks the remaining mass by a uniform factor, so a Poisson distribution
    bounds the number of rounds.
    """
    return _rounds_for(-math.log(top_p), _CHANCE_OF_FAILURE)


def _usual_rounds(max_rounds: int, num_rows: int | None) -> int:
    """Returns how many rounds suffice for all rows, in 99 draws of 100.

    `max_rounds` is what `rejection_rounds` gave, which bounds the Poisson mean.
    """
    log_power = math.log(_CHANCE_OF_FAILURE) + math.lgamma(max_rounds + 1)
    mean = math.exp(log_power / max(max_rounds, 1))
    return min(_rounds_for(mean, 0.01 / (num_rows or 1)), max_rounds)


def _rounds_for(mean: float, chance_of_failure: float) -> int:
    rounds = 0
    chance_of_more = 1.0  # An upper bound.
    while chance_of_more > chance_of_failure:
        rounds += 1
        chance_of_more *= mean / rounds
    return rounds


def pick(weights: Tensor, uniform: Tensor) -> Tensor:
    """Returns the index `[R]` where the cumulative sum of `weights` reaches `uniform`.

    Whatever the rounding, that index has a positive weight. It is -1 if none has.

    Args:
        weights: `[R, n]`, not negative.
        uniform: `[R, 1]`, a share of each row's total weight.
    """
    ends = ops.cumsum(weights, axis=-1)
    reached = ops.logical_and(ends - weights <= uniform * ends[:, -1:], weights > 0.0)
    indices = backend.arange(weights.shape[-1])
    return ops.max(ops.where(reached, indices, -1), axis=-1)


def draw_by_weight(weights: Tensor, noise: Noise) -> Tensor:
    """Draws an id `[R]` in proportion to `weights` `[R, V]`; -1 where all are 0."""
    weights = in_blocks(weights, 0.0)
    uniforms = noise.uniforms()
    block = pick(ops.sum(weights, axis=-1), uniforms[:, :1])
    offset = pick(backend.gather_each(weights, ops.maximum(block, 0)), uniforms[:, 1:])
    return ops.where(block < 0, -1, block * weights.shape[2] + offset)


class _Cutoff(NamedTuple):
    """A position in each row's ranking, given by the score and id of the token there.

    Tokens rank by higher score, and then by lower id.
    """

    score: Tensor  # [R, 1]
    id: Tensor  # [R, 1]

    def threshold(self, ids: Tensor) -> Tensor:
        """Returns the score that the tokens `ids` must exceed to rank ahead of this."""
        # Just over half a unit in the last place, which rounds to the float below.
        step = ops.maximum(ops.abs(self.score) * (2.0**-24 + 2.0**-44), 2e-38)
        return ops.where(ids < self.id, self.score - step, self.score)


class _WeightedBlocks:
    """Scores in blocks, with their weights at each row's temperature."""

    def __init__(self, blocks: Blocks, scale: Tensor | None) -> None:
        self.blocks = blocks
        self.size = blocks.size
        self.scale = scale  # [R, 1], the inverse temperature.
        self.scores = blocks.scores()  # [R, blocks, size]
        self.best = peak(blocks.maxima)  # [R, 1]
        block_scale = None if scale is None else scale[:, :, None]
        self.weights = ops.exp(
            log_weights(self.scores, self.best[:, :, None], block_scale)
        )
        self.block_ids = backend.arange(blocks.count)[None]

    def masses(self, cutoff: _Cutoff | None = None) -> Tensor:
        """Returns `[R, blocks]`: each block's weight that ranks ahead of `cutoff`."""
        if cutoff is None:
            return ops.sum(self.weights, axis=-1)
        # One threshold per block makes the pass over the vocabulary one comparison.
        # It misses only the ties that come before the cutoff in the cutoff's block.
        last_ids = (self.block_ids + 1) * self.size - 1
        thresholds = cutoff.threshold(last_ids)
        ahead = ops.where(self.scores > thresholds[:, :, None], self.weights, 0.0)

        cutoff_block = ops.clip(cutoff.id // self.size, 0, self.blocks.count - 1)
        scores, ids = self._scores_and_ids(cutoff_block[:, 0])
        ties = ops.logical_and(scores == cutoff.score, ids < cutoff.id)
        tie_count = ops.sum(ops.cast(ties, "float32"), axis=-1, keepdims=True)
        tie_mass = tie_count * ops.exp(log_weights(cutoff.score, self.best, self.scale))
        missed = ops.where(self.block_ids == cutoff.id // self.size, tie_mass, 0.0)
        return ops.sum(ahead, axis=-1) + missed

    def draw(self, masses: Tensor, cutoff: _Cutoff | None, uniforms: Tensor) -> _Cutoff:
        """Draws a block by its mass, then a token in it that is ahead of `cutoff`."""
        block = pick(masses, uniforms[:, :1])
        scores, ids = self._scores_and_ids(ops.maximum(block, 0))
        if cutoff is not None:
            scores = ops.where(scores > cutoff.threshold(ids), scores, BANNED)
        offset = pick(weights(scores, self.scale), uniforms[:, 1:])
        score = backend.gather_each(scores, ops.maximum(offset, 0))
        token = ops.where(block < 0, -1, block * self.size + offset)
        return _Cutoff(score[:, None], token[:, None])

    def _scores_and_ids(self, block: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the scores and token ids, both `[R, size]`, of each row's `block`."""
        ids = block[:, None] * self.size + backend.arange(self.size)
        return self.blocks.take(block), ids


class _Rejection(NamedTuple):
    """The state of the rejection loop."""

    round: Tensor  # int32 []
    pending: Tensor  # bool [R, 1]: whether the row has no accepted token yet.
    cutoff: _Cutoff  # The last token drawn.
    masses: Tensor  # [R, blocks]: the weight that ranks ahead of that token.


def draw(
    blocks: Blocks,
    noise: Noise,
    scale: Tensor | None = None,
    top_p: Tensor | None = None,
    min_p_gap: Tensor | None = None,
    rounds: int = 1,
) -> Tensor:
    """Draws an id `[R]` from the softmax of the logits; -1 where all are banned.

    Top-p is done by rejection sampling. A drawn token is accepted if the mass ranked
    ahead of it is below `top_p`. Otherwise the whole nucleus ranks ahead of it, so the
    next draw is limited to those tokens. A round costs one pass over the vocabulary,
    and accepts with a probability of at least `top_p`. A row in which a cut is off gets
    the token that it would get without that cut.

    Args:
        blocks: The logits.
        noise: The rows' random numbers.
        scale: `[R, 1]`, the inverse temperature.
        top_p: `[R, 1]`. A value above 1 turns it off.
        min_p_gap: `[R, 1]`, how far below the best a score may lie and still be drawn.
        rounds: The maximum number of rounds of rejection.
    """
    weighted = _WeightedBlocks(blocks, scale)
    start = None
    if min_p_gap is not None or top_p is not None:
        floor = weighted.best - (np.inf if min_p_gap is None else min_p_gap)
        past_the_end = ops.zeros_like(floor, dtype="int32") + 2**30
        start = _Cutoff(ops.maximum(floor, -2e37), past_the_end)
    masses = weighted.masses(None if min_p_gap is None else start)
    if top_p is None or start is None:
        return weighted.draw(masses, start, noise.uniforms()).id[:, 0]

    # Top-p comes before min-p, so it is a share of the mass that min-p has not yet cut.
    uncut_masses = masses if min_p_gap is None else weighted.masses()
    nucleus_mass = top_p * ops.sum(uncut_masses, axis=-1, keepdims=True)

    def unfinished(state: _Rejection) -> Tensor:
        return ops.logical_and(ops.any(state.pending), state.round < rounds)

    def redraw(state: _Rejection) -> _Rejection:
        drawn = weighted.draw(state.masses, state.cutoff, noise.uniforms(state.round))
        cutoff = _Cutoff(
            ops.where(state.pending, drawn.score, state.cutoff.score),
            ops.where(state.pending, drawn.id, state.cutoff.id),
        )
        ahead = weighted.masses(cutoff)
        rejected = ops.sum(ahead, axis=-1, keepdims=True) >= nucleus_mass
        pending = ops.logical_and(rejected, cutoff.id >= 0)
        return _Rejection(state.round + 1, pending, cutoff, ahead)

    all_pending = start.id > 0
    initial = _Rejection(ops.zeros((), "int32"), all_pending, start, masses)
    usual_rounds = _usual_rounds(rounds, masses.shape[0])
    last = backend.retry(rounds, unfinished, redraw, initial, usual_rounds)
    return last.cutoff.id[:, 0]
