"""Mirostat 2: a cut that moves after each draw, to hold the surprise at a target.

From Basu et al. 2021, "Mirostat: A Neural Text Decoding Algorithm that Directly
Controls Perplexity".
"""

import dataclasses
import math

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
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
    """Mirostat sampling. Its params also have `tau`, `eta` and the first `mu`."""

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> Sampling:
        if "mu" not in batch.params:  # Temperature 0 is greedy, and has no cut.
            return Sampling(self, batch, vocab_size, with_log_probs)
        return Mirostat(self, batch, vocab_size, with_log_probs)


class Mirostat(Sampling):
    """Draws among the tokens whose surprise is at most `mu`, and then adjusts `mu`.

    It keeps `mu` `[R]` in `SamplingState.extra`.
    """

    def init(self, hidden: Tensor | None = None, behind: int = 0) -> SamplingState:
        return super().init(hidden, behind)._replace(extra=self.batch.params["mu"])

    def step(
        self, state: SamplingState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[SamplingState, None]:
        params = self.batch.params
        mu = state.extra
        truncation = Truncation(params | {"mu": mu})
        probabilities = truncation.probabilities(self.process(logits, state))
        noise = self.noise(state.index)
        assert noise is not None
        tokens = draw_by_weight(probabilities, noise)
        probability = backend.gather_each(probabilities, ops.maximum(tokens, 0))
        surprise = ops.log(ops.maximum(probability, 2e-38)) / -math.log(2.0)  # In bits.
        new_mu = mu - params["eta"] * (surprise - params["tau"])
        new_state = self.write(state, tokens, self.log_probs(logits, tokens))
        return new_state._replace(extra=ops.where(self.active(state), new_mu, mu)), None
