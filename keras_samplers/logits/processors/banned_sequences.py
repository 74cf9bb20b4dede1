"""`banned_sequences`: bans the token that would complete one."""

from keras_samplers._typing import Tensor
from keras_samplers.logits import history
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, Step


class BannedSequences(Processor):
    @staticmethod
    def params_for(banned_sequences: list[list[int]]) -> Params:
        return {"reversed": Param([ids[::-1] for ids in banned_sequences], -1)}

    def banned_ids(self, step: Step) -> Tensor:
        context, sequences = step.context, self.params["reversed"]
        return history.completing(context.token_ids, context.history_mask, sequences)
