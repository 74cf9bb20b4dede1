"""`stop_sequences`: lists of ids that end a row when it generates one."""

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits import history
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, ProcessorStep


class StopSequences(Processor):
    """Ends a row at the token that completes a sequence. The prompt does not count."""

    def __init__(self, *args: Tensor) -> None:
        super().__init__(*args)
        self.max_stops = self.params["reversed"].shape[1]

    @staticmethod
    def params_for(stop_sequences: list[list[int]]) -> Params:
        return {"reversed": Param([ids[::-1] for ids in stop_sequences], -1)}

    def stops(self, tokens: Tensor, step: ProcessorStep) -> Tensor:
        context = step.context
        sequences = self.params["reversed"]
        generated = ops.where(context.generated_mask, context.token_ids, -1)
        last_ids = history.completing_ids(generated, context.history_mask, sequences)
        return ops.any(tokens[:, :, None] == last_ids[:, None], axis=-1)
