"""`logit_bias`: a number added to some tokens' logits."""

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, ProcessorStep
from keras_samplers.logits.scatter import scatter


class LogitBias(Processor):
    """Adds a bias `[R, V]`, which it builds once from lists of ids and numbers."""

    def __init__(self, *args: Tensor) -> None:
        super().__init__(*args)
        ids = self.params["ids"]
        biases = self.params["biases"]
        self._bias = self.precompute(
            lambda vocab_size: scatter(ids, biases, vocab_size)
        )

    @staticmethod
    def params_for(logit_bias: dict[int, float]) -> Params:
        return {
            "ids": Param(list(logit_bias), -1),
            "biases": Param(list(logit_bias.values()), 0.0),
        }

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        return logits + self._bias(logits.shape[-1])
