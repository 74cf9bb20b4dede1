"""`logit_bias`: a number added to some tokens' logits."""

from typing import Any

from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import scatter
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, Stage, Step


class LogitBias(Processor):
    stage = Stage.BIAS

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        ids, biases = self.params["ids"], self.params["biases"]
        self._bias = self.hoist(lambda vocab_size: scatter(ids, biases, vocab_size))

    @staticmethod
    def params_for(logit_bias: dict[int, float]) -> Params:
        return {
            "ids": Param(list(logit_bias), -1),
            "biases": Param(list(logit_bias.values()), 0.0),
        }

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        return logits + self._bias(logits.shape[-1])
