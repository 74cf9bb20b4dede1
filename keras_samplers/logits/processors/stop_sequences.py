"""`stop_sequences`: lists of ids that end a row when it generates one."""

from typing import Any

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits import history
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, Step


class StopSequences(Processor):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.max_stops = self.params["reversed"].shape[1]

    @staticmethod
    def params_for(stop_sequences: list[list[int]]) -> Params:
        return {"reversed": Param([ids[::-1] for ids in stop_sequences], -1)}

    def stops(self, tokens: Tensor, step: Step) -> Tensor:
        context, sequences = step.context, self.params["reversed"]
        generated = ops.where(context.generated_mask, context.token_ids, -1)
        last = history.completing(generated, context.history_mask, sequences)
        return ops.any(tokens[:, :, None] == last[:, None], axis=-1)
