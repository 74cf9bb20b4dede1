"""`top_n_sigma`: keeps the scores within n standard deviations of the best.

From Tang et al. 2024, "Top-n-sigma: Not All Logits Are You Need". The temperature
does not change what it keeps, so it is the last processor and not a `Cut`.
"""

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, ProcessorStep
from keras_samplers.logits.scores import BANNED, SLACK, peak, sanitize, usable

_MAX_GAP = 1e15  # Gaps are capped, so that the sum of their squares is finite.


class TopNSigma(Processor):
    """Bans the scores that lie too far below the best. A negative `n` is off."""

    @staticmethod
    def params_for(top_n_sigma: float) -> Params:
        return {"n": Param(min(top_n_sigma, _MAX_GAP), -1.0, structural=True)}

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        n = column(self.params, "n")
        scores = sanitize(logits)
        is_usable = usable(scores)
        gaps = ops.minimum(peak(scores) - scores, _MAX_GAP)

        def total(x: Tensor) -> Tensor:
            return ops.sum(ops.where(is_usable, x, 0.0), axis=-1, keepdims=True)

        count = ops.maximum(total(1.0), 1.0)
        deviations = gaps - total(gaps) / count
        sigma = ops.sqrt(total(deviations * deviations) / count)
        max_gap = ops.where(n < 0.0, _MAX_GAP, n * sigma * (1.0 + SLACK))
        return ops.where(gaps > max_gap, BANNED, scores)
