"""`min_new_tokens`: no stop of any kind until a row has generated that many."""

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, Step


class MinNewTokens(Processor):
    @staticmethod
    def params_for(min_new_tokens: int) -> Params:
        return {"count": Param(min_new_tokens, 0)}

    def may_stop(self, step: Step) -> Tensor:
        generated = ops.cast(step.context.generated_mask, "int32")
        count = ops.sum(generated, axis=-1, keepdims=True)
        return count >= column(self.params, "count")

    def banned_ids(self, step: Step) -> Tensor | None:
        if self.stop_ids is None:
            return None
        return ops.where(self.may_stop(step), -1, self.stop_ids)
