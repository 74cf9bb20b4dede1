"""`min_new_tokens` and `min_length`: no stop of any kind until a row is that long."""

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, Step


class MinLength(Processor):
    @staticmethod
    def params_for(**lengths: int) -> Params:
        return {name: Param(value, 0) for name, value in lengths.items()}

    def may_stop(self, step: Step) -> Tensor:
        new, whole = (column(self.params, x) for x in ("min_new_tokens", "min_length"))
        if whole is None:
            return step.generated_length >= new
        enough = step.history_length >= whole
        return (
            enough
            if new is None
            else ops.logical_and(enough, step.generated_length >= new)
        )

    def banned_ids(self, step: Step) -> Tensor | None:
        if self.stop_ids is None:
            return None
        return ops.where(self.may_stop(step), -1, self.stop_ids)
