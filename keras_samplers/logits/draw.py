"""Draws one token per row without sorting the vocabulary."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import Blocks
from keras_samplers.logits.noise import Noise
from keras_samplers.logits.scores import BANNED, log_weights, peak, weights


def _rounds(share: float) -> int:
    """Enough rounds of rejection for all but one row in 10**12.

    Each cuts the mass by a uniform factor, so their number is at most Poisson.
    """
    mean = -math.log(share)
    rounds, chance = 0, 1.0  # A bound on that of needing more.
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


class _Cut(NamedTuple):
    """A place in each row's ranking: that of the token `id` with this `score`."""

    score: Tensor  # [R, 1]
    id: Tensor  # [R, 1]

    def bar(self, ids: Tensor) -> Tensor:
        """The score that the tokens `ids` must exceed to rank ahead of the cut."""
        # Just over half a unit in the last place, which rounds to the float below.
        step = ops.maximum(ops.abs(self.score) * (2.0**-24 + 2.0**-44), 2e-38)
        return ops.where(ids < self.id, self.score - step, self.score)


class _Vocabulary:
    """Scores in blocks, with their weights at a temperature."""

    def __init__(self, logits: Tensor, temperature: float) -> None:
        self.temperature = temperature
        self.blocks = Blocks(logits)
        self.size = self.blocks.size
        self.scores = self.blocks.scores()  # [R, blocks, size]
        self.best = peak(self.blocks.maxima())  # [R, 1]
        self.weights = ops.exp(
            log_weights(self.scores, self.best[:, :, None], temperature)
        )
        self.block_ids = backend.arange(self.blocks.count)[None]

    def masses(self, cut: _Cut | None = None) -> Tensor:
        """The weight of each block `[R, blocks]` that ranks ahead of `cut`."""
        if cut is None:
            return ops.sum(self.weights, axis=-1)
        # One bar per block makes the pass over the vocabulary a single comparison.
        # It misses only the ties that come before the cut in the cut's own block.
        bars = cut.bar((self.block_ids + 1) * self.size - 1)
        ahead = ops.where(self.scores > bars[:, :, None], self.weights, 0.0)
        own = ops.clip(cut.id // self.size, 0, self.blocks.count - 1)
        scores, ids = self._block(own[:, 0])
        ties = ops.logical_and(scores == cut.score, ids < cut.id)
        tied = ops.sum(ops.cast(ties, "float32"), axis=-1, keepdims=True) * ops.exp(
            log_weights(cut.score, self.best, self.temperature)
        )
        missed = ops.where(self.block_ids == cut.id // self.size, tied, 0.0)
        return ops.sum(ahead, axis=-1) + missed

    def draw(self, masses: Tensor, cut: _Cut | None, uniforms: Tensor) -> _Cut:
        """Draws a block by its mass, then a token in it that is ahead of `cut`."""
        block = pick(masses, uniforms[:, :1])
        scores, ids = self._block(ops.maximum(block, 0))
        if cut is not None:
            scores = ops.where(scores > cut.bar(ids), scores, BANNED)
        place = pick(weights(scores, self.temperature), uniforms[:, 1:])
        score = backend.gather_each(scores, ops.maximum(place, 0))
        token = ops.where(block < 0, -1, block * self.size + place)
        return _Cut(score[:, None], token[:, None])

    def _block(self, block: Tensor) -> tuple[Tensor, Tensor]:
        ids = block[:, None] * self.size + backend.arange(self.size)
        return self.blocks.take(block), ids


class _Rejection(NamedTuple):
    round: Tensor  # []
    pending: Tensor  # bool [R, 1]: whether the row has no accepted token yet.
    cut: _Cut  # The last token drawn.
    masses: Tensor  # [R, blocks]: what ranks ahead of it.


def draw(
    logits: Tensor,
    noise: Noise,
    temperature: float = 1.0,
    share: float | None = None,
    margin: float | None = None,
) -> Tensor:
    """Draws an id `[R]` from the softmax of `logits`; -1 where all are banned.

    Top-p is done by rejection. A drawn token is accepted if the mass ranked ahead of
    it is below `share`. Otherwise all that is kept lies ahead of it, so the next draw
    is from there. A round costs one pass over the vocabulary, and accepts with
    probability at least `share`.

    Args:
        logits: `[R, V]`.
        noise: The rows' random numbers.
        temperature: Positive divisor of the scores.
        share: Top-p's share of the whole mass, or `None`.
        margin: How far below the best a kept score may lie (min-p), or `None`.
    """
    vocabulary = _Vocabulary(logits, temperature)
    start = None
    if margin is not None or share is not None:
        floor = vocabulary.best - (np.inf if margin is None else margin)
        past_the_end = ops.zeros_like(floor, dtype="int32") + 2**30
        start = _Cut(ops.maximum(floor, -2e37), past_the_end)
    masses = vocabulary.masses(None if margin is None else start)
    if share is None or start is None:
        return vocabulary.draw(masses, start, noise.uniforms()).id[:, 0]

    whole = masses if margin is None else vocabulary.masses()
    budget = share * ops.sum(whole, axis=-1, keepdims=True)

    rounds = _rounds(share)

    def unfinished(state: _Rejection) -> Tensor:
        return ops.logical_and(ops.any(state.pending), state.round < rounds)

    def redraw(state: _Rejection) -> _Rejection:
        drawn = vocabulary.draw(state.masses, state.cut, noise.uniforms(state.round))
        cut = _Cut(
            ops.where(state.pending, drawn.score, state.cut.score),
            ops.where(state.pending, drawn.id, state.cut.id),
        )
        ahead = vocabulary.masses(cut)
        rejected = ops.sum(ahead, axis=-1, keepdims=True) >= budget
        pending = ops.logical_and(rejected, cut.id >= 0)
        return _Rejection(state.round + 1, pending, cut, ahead)

    first = _Rejection(ops.zeros((), "int32"), start.id > 0, start, masses)
    return backend.repeat(rounds, unfinished, redraw, first).cut.id[:, 0]
