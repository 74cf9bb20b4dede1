"""`no_repeat_ngram_size`: n-gram blocking.

From Paulus et al. 2018, "A Deep Reinforced Model for Abstractive Summarization".
"""

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits import history
from keras_samplers.logits.params import Param, Params, Size, capacity, column
from keras_samplers.logits.processors.base import Processor, Step


class NoRepeatNgram(Processor):
    @staticmethod
    def params_for(no_repeat_ngram_size: int) -> Params:
        size = no_repeat_ngram_size
        return {"size": Param(size, 0), "max_size": Size(size, capacity(size))}

    def banned_ids(self, step: Step) -> Tensor:
        token_ids, size = step.context.token_ids, column(self.params, "size")
        longest = min(self.params["max_size"], token_ids.shape[1] or 2**31)
        latest = history.latest_first(token_ids, step.context.history_mask, longest)
        repeats = ops.logical_and(size > 0, size <= longest)
        if longest > 1:
            beyond = size[:, :, None] <= backend.arange(1, longest)
            same = ops.logical_or(history.matches(latest, longest - 1), beyond)
            repeats = ops.logical_and(repeats, ops.all(same, axis=-1))
        return ops.where(repeats, latest[:, :-longest], -1)
