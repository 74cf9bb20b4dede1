"""Draws one token per row without sorting the vocabulary."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import Blocks, in_blocks
from keras_samplers.logits.noise import Noise
from keras_samplers.logits.scores import BANNED, log_weights, peak, weights


def rejection_rounds(top_p: float) -> int:
    """Enough rounds of rejection for all but one row in 10**12.

    Each cuts the mass by a uniform factor, so their number is at most Poisson.
    """
    mean = -math.log(top_p)
    rounds, chance = 0, 1.0  # A bound on the chance of needing more.
    while chance > 1e-12:
        rounds += 1
        chance *= mean / rounds
    return rounds


def pick(weights: Tensor, uniform: Tensor) -> Tensor:
    """Inverts the cumulative sum of `weights` `[R, n]` at `uniform` `[R, 1]`.

    Whatever the rounding, the index has a positive weight, or is -1 if none has.
    """
    ends = ops.cumsum(weights, axis=-1)
    reached = ops.logical_and(ends - weights <= uniform * ends[:, -1:], weights > 0.0)
    indices = backend.arange(weights.shape[-1])
    return ops.max(ops.where(reached, indices, -1), axis=-1)


def draw_by_weight(weights: Tensor, noise: Noise) -> Tensor:
    """An id `[R]` in proportion to `weights` `[R, V]`; -1 where all are 0."""
    weights, uniforms = in_blocks(weights, 0.0), noise.uniforms()
    block = pick(ops.sum(weights, axis=-1), uniforms[:, :1])
    place = pick(backend.gather_each(weights, ops.maximum(block, 0)), uniforms[:, 1:])
    return ops.where(block < 0, -1, block * weights.shape[2] + place)


class _Cutoff(NamedTuple):
    """A place in each row's ranking: that of the token `id` with this `score`."""

    score: Tensor  # [R, 1]
    id: Tensor  # [R, 1]

    def threshold(self, ids: Tensor) -> Tensor:
        """The score that the tokens `ids` must exceed to rank ahead of the cutoff."""
        # Just over half a unit in the last place, which rounds to the float below.
        step = ops.maximum(ops.abs(self.score) * (2.0**-24 + 2.0**-44), 2e-38)
        return ops.where(ids < self.id, self.score - step, self.score)


class _Vocabulary:
    """Scores in blocks, with their weights at each row's temperature."""

    def __init__(self, blocks: Blocks, scale: Tensor | None) -> None:
        self.blocks, self.size, self.scale = blocks, blocks.size, scale
        self.scores = blocks.scores()  # [R, blocks, size]
        self.best = peak(blocks.maxima)  # [R, 1]
        by_block = None if scale is None else scale[:, :, None]
        self.weights = ops.exp(
            log_weights(self.scores, self.best[:, :, None], by_block)
        )
        self.block_ids = backend.arange(blocks.count)[None]

    def masses(self, cutoff: _Cutoff | None = None) -> Tensor:
        """The weight of each block `[R, blocks]` that ranks ahead of `cutoff`."""
        if cutoff is None:
            return ops.sum(self.weights, axis=-1)
        # One threshold per block makes the pass over the vocabulary one comparison.
        # It misses only the ties that come before the cutoff in its own block.
        thresholds = cutoff.threshold((self.block_ids + 1) * self.size - 1)
        ahead = ops.where(self.scores > thresholds[:, :, None], self.weights, 0.0)
        own = ops.clip(cutoff.id // self.size, 0, self.blocks.count - 1)
        scores, ids = self._block(own[:, 0])
        ties = ops.logical_and(scores == cutoff.score, ids < cutoff.id)
        tied = ops.sum(ops.cast(ties, "float32"), axis=-1, keepdims=True) * ops.exp(
            log_weights(cutoff.score, self.best, self.scale)
        )
        missed = ops.where(self.block_ids == cutoff.id // self.size, tied, 0.0)
        return ops.sum(ahead, axis=-1) + missed

    def draw(self, masses: Tensor, cutoff: _Cutoff | None, uniforms: Tensor) -> _Cutoff:
        """Draws a block by its mass, then a token in it that is ahead of `cutoff`."""
        block = pick(masses, uniforms[:, :1])
        scores, ids = self._block(ops.maximum(block, 0))
        if cutoff is not None:
            scores = ops.where(scores > cutoff.threshold(ids), scores, BANNED)
        place = pick(weights(scores, self.scale), uniforms[:, 1:])
        score = backend.gather_each(scores, ops.maximum(place, 0))
        token = ops.where(block < 0, -1, block * self.size + place)
        return _Cutoff(score[:, None], token[:, None])

    def _block(self, block: Tensor) -> tuple[Tensor, Tensor]:
        ids = block[:, None] * self.size + backend.arange(self.size)
        return self.blocks.take(block), ids


class _Rejection(NamedTuple):
    round: Tensor  # []
    pending: Tensor  # bool [R, 1]: whether the row has no accepted token yet.
    cutoff: _Cutoff  # The last token drawn.
    masses: Tensor  # [R, blocks]: what ranks ahead of it.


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
    ahead of it is below `top_p`. Otherwise all that is kept lies ahead of it, so the
    next draw is from there. A round costs one pass over the vocabulary, and accepts
    with probability at least `top_p`. A cut that is off leaves a row's token as it is.

    Args:
        blocks: The logits.
        noise: The rows' random numbers.
        scale: `[R, 1]`, the inverse temperature.
        top_p: `[R, 1]`; off above 1.
        min_p_gap: `[R, 1]`, how far below the best a kept score may lie.
        rounds: The most rounds of rejection.
    """
    vocabulary = _Vocabulary(blocks, scale)
    start = None
    if min_p_gap is not None or top_p is not None:
        floor = vocabulary.best - (np.inf if min_p_gap is None else min_p_gap)
        past_the_end = ops.zeros_like(floor, dtype="int32") + 2**30
        start = _Cutoff(ops.maximum(floor, -2e37), past_the_end)
    masses = vocabulary.masses(None if min_p_gap is None else start)
    if top_p is None or start is None:
        return vocabulary.draw(masses, start, noise.uniforms()).id[:, 0]

    whole = masses if min_p_gap is None else vocabulary.masses()
    kept_mass = top_p * ops.sum(whole, axis=-1, keepdims=True)

    def unfinished(state: _Rejection) -> Tensor:
        return ops.logical_and(ops.any(state.pending), state.round < rounds)

    def redraw(state: _Rejection) -> _Rejection:
        drawn = vocabulary.draw(state.masses, state.cutoff, noise.uniforms(state.round))
        cutoff = _Cutoff(
            ops.where(state.pending, drawn.score, state.cutoff.score),
            ops.where(state.pending, drawn.id, state.cutoff.id),
        )
        ahead = vocabulary.masses(cutoff)
        rejected = ops.sum(ahead, axis=-1, keepdims=True) >= kept_mass
        pending = ops.logical_and(rejected, cutoff.id >= 0)
        return _Rejection(state.round + 1, pending, cutoff, ahead)

    first = _Rejection(ops.zeros((), "int32"), start.id > 0, start, masses)
    return backend.retry(rounds, unfinished, redraw, first).cutoff.id[:, 0]
