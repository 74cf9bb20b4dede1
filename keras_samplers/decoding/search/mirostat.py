"""Mirostat 2: a cut that moves after each draw, to hold the surprise at a target.

From Basu et al. 2021, "Mirostat: A Neural Text Decoding Algorithm that Directly
Controls Perplexity".
"""

import dataclasses
import math

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.search.sampling import (
    Sampling,
    SamplingConfig,
    SamplingState,
)
from keras_samplers.logits.draw import draw_by_weight
from keras_samplers.logits.truncation import Truncation


@dataclasses.dataclass(frozen=True, kw_only=True)
class MirostatConfig(SamplingConfig):
    """Its params also have `tau`, `eta` and the first `mu`."""

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> Sampling:
        cls = Mirostat if "mu" in batch.params else Sampling  # At temperature 0.
        return cls(self, batch, vocab_size, with_log_probs)


class Mirostat(Sampling):
    """Its own state is `mu` `[R]`."""

    def init(self, hidden: Tensor | None = None, behind: int = 0) -> SamplingState:
        return super().init(hidden, behind)._replace(own=self.batch.params["mu"])

    def step(
        self, state: SamplingState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[SamplingState, None]:
        params, mu = self.batch.params, state.own
        kept = Truncation(params | {"mu": mu}).probabilities(
            self.process(logits, state)
        )
        noise = self.noise(state.index)
        assert noise is not None
        tokens = draw_by_weight(kept, noise)
        drawn = backend.gather_each(kept, ops.maximum(tokens, 0))
        surprise = ops.log(ops.maximum(drawn, 2e-38)) / -math.log(2.0)
        moved = mu - params["eta"] * (surprise - params["tau"])
        after = self.write(state, tokens, self.log_probs(logits, tokens))
        return after._replace(own=ops.where(self.active(state), moved, mu)), None
