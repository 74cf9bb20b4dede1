"""`min_new_tokens` and `min_length`: no stop of any kind until a row is that long."""

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, ProcessorStep


class MinLength(Processor):
    """Bans the stop ids, and overrules other stops, in a row that is too short."""

    @staticmethod
    def params_for(**lengths: int) -> Params:
        return {name: Param(value, 0) for name, value in lengths.items()}

    def may_stop(self, step: ProcessorStep) -> Tensor:
        min_new_tokens = column(self.params, "min_new_tokens")
        min_length = column(self.params, "min_length")
        if min_length is None:
            return step.generated_length >= min_new_tokens
        is_long_enough = step.history_length >= min_length
        if min_new_tokens is None:
            return is_long_enough
        return ops.logical_and(is_long_enough, step.generated_length >= min_new_tokens)

    def banned_ids(self, step: ProcessorStep) -> Tensor | None:
        if self.stop_ids is None:
            return None
        return ops.where(self.may_stop(step), -1, self.stop_ids)
