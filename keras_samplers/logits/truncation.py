"""Temperature, top-k, top-p, min-p and typical-p, in that order."""

import dataclasses
import math

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits import blocks
from keras_samplers.logits.draw import draw, pick
from keras_samplers.logits.noise import Noise
from keras_samplers.logits.nucleus import nucleus
from keras_samplers.logits.scores import (
    BANNED,
    HIGHEST,
    normalize,
    peak,
    sanitize,
    weights,
)

# Cuts that fall exactly on a token, such as p = 0.3 among ten equals, go the way that
# exact arithmetic takes them, not the way float32 happens to round.
_SLACK = 2.0**-21


def _share(p: float | None) -> float | None:
    return None if p is None or p == 1.0 else max(p * (1.0 - _SLACK), 1e-30)


@dataclasses.dataclass(frozen=True)
class Truncation:
    """The distribution that a sampler draws from, given processed logits `[R, V]`."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None

    @property
    def greedy(self) -> bool:
        return self.temperature == 0.0 or self.top_k == 1

    def sample(self, logits: Tensor, noise: Noise | None) -> Tensor:
        """One id per row, or -1 where all are banned. Only greedy needs no noise."""
        if self.greedy or noise is None:
            return blocks.best(logits)
        if self.top_k is not None and self.top_k < logits.shape[-1]:
            kept, ids = self._top_weights(logits, self.top_k)
            place = pick(kept, noise.uniforms()[:, :1])
            chosen = backend.gather_each(ids, ops.maximum(place, 0))
            return ops.where(place < 0, -1, chosen)
        if _share(self.typical_p) is not None:
            logits = ops.where(self._all_weights(logits) > 0.0, logits, BANNED)
            return draw(logits, noise, self.temperature)
        return draw(logits, noise, self.temperature, _share(self.top_p), self._margin)

    def probabilities(self, logits: Tensor) -> Tensor:
        """What `sample` draws from: `[R, V]`, all zero where all are banned."""
        vocab_size = logits.shape[-1]
        if self.greedy:
            ids = backend.arange(vocab_size)
            return ops.cast(blocks.best(logits)[:, None] == ids, "float32")
        if self.top_k is not None and self.top_k < vocab_size:
            kept, ids = self._top_weights(logits, self.top_k)
            return blocks.spread(ids, normalize(kept), vocab_size)
        return normalize(self._all_weights(logits))

    @property
    def _margin(self) -> float | None:
        """Min-p as a distance below the best score."""
        if not self.min_p:
            return None
        margin = -math.log(self.min_p) * self.temperature * (1.0 + 2 * _SLACK)
        return min(margin, HIGHEST)

    def _top_weights(self, logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The weights `[R, k]` that the k best tokens keep, and their ids."""
        scores, ids = blocks.top_k(logits, k)
        kept = weights(scores, self.temperature)
        if (share := _share(self.top_p)) is not None:
            ends = ops.cumsum(kept, axis=-1)
            kept = ops.where(ends - kept < share * ends[:, -1:], kept, 0.0)
        return self._after_top_p(scores, kept), ids

    def _all_weights(self, logits: Tensor) -> Tensor:
        scores = sanitize(logits)
        kept = weights(scores, self.temperature)
        if (share := _share(self.top_p)) is not None:
            kept = nucleus(scores, kept, share)
        return self._after_top_p(scores, kept)

    def _after_top_p(self, scores: Tensor, kept: Tensor) -> Tensor:
        if self._margin is not None:
            kept = ops.where(scores >= peak(scores) - self._margin, kept, 0.0)
        if (share := _share(self.typical_p)) is not None:
            probabilities = normalize(kept)
            surprise = -ops.log(ops.maximum(probabilities, 2e-38))
            entropy = ops.sum(probabilities * surprise, axis=-1, keepdims=True)
            kept = nucleus(-ops.abs(surprise - entropy), kept, share)
        return kept
