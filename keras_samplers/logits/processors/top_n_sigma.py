"""`top_n_sigma`: keeps the scores within n standard deviations of the best.

From Tang et al. 2024, "Top-n-sigma: Not All Logits Are You Need". No temperature
changes what it keeps, so it is a ban that comes last.
"""

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, Stage, Step
from keras_samplers.logits.scores import BANNED, SLACK, peak, sanitize, usable

_WIDEST = 1e15  # Of a gap, so that the sum of their squares is finite.


class TopNSigma(Processor):
    stage = Stage.CUT

    @staticmethod
    def params_for(top_n_sigma: float) -> Params:
        return {"TopNSigma.n": Param(min(top_n_sigma, _WIDEST), -1.0, structural=True)}

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        n: Tensor = column(self.params, "n")
        scores = sanitize(logits)
        real, gaps = usable(scores), ops.minimum(peak(scores) - scores, _WIDEST)

        def total(x: Tensor) -> Tensor:
            return ops.sum(ops.where(real, x, 0.0), axis=-1, keepdims=True)

        count = ops.maximum(total(1.0), 1.0)
        deviations = gaps - total(gaps) / count
        widest = n * ops.sqrt(total(deviations * deviations) / count) * (1.0 + SLACK)
        return ops.where(gaps > ops.where(n < 0.0, _WIDEST, widest), BANNED, scores)
