"""`banned_sequences`: lists of ids that never appear in the output."""

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits import history
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, ProcessorStep


class BannedSequences(Processor):
    """Bans the last token of a sequence wherever the history ends with the others."""

    @staticmethod
    def params_for(banned_sequences: list[list[int]]) -> Params:
        return {"reversed": Param([ids[::-1] for ids in banned_sequences], -1)}

    def banned_ids(self, step: ProcessorStep) -> Tensor:
        context = step.context
        sequences = self.params["reversed"]
        return history.completing_ids(
            context.token_ids, context.history_mask, sequences
        )
