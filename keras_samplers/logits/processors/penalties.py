"""The repetition, presence and frequency penalties.

The first is from Keskar et al. 2019, "CTRL", with the sign rule of Transformers. The
other two are those of OpenAI's API.
"""

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, Stage, Step


class Penalties(Processor):
    stage = Stage.PENALTY
    counts_tokens = True

    @staticmethod
    def params_for(**penalties: float) -> Params:
        return {
            name: Param(value, 1.0 if name == "repetition_penalty" else 0.0)
            for name, value in penalties.items()
        }

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        counts: Tensor = step.token_counts
        if (factor := column(self.params, "repetition_penalty")) is not None:
            scaled = ops.where(logits > 0.0, logits / factor, logits * factor)
            logits = ops.where(counts > 0.0, scaled, logits)
        cost = column(self.params, "presence_penalty")
        if (each := column(self.params, "frequency_penalty")) is not None:
            cost = each * counts if cost is None else cost + each * counts
        if cost is None:
            return logits
        return ops.where(counts >= 1.0, logits - cost, logits)
