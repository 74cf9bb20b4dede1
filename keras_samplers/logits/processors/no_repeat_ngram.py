"""`no_repeat_ngram_size`: n-gram blocking.

From Paulus et al. 2018, "A Deep Reinforced Model for Abstractive Summarization".
"""

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.history import Repeats
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import Param, Params, Size, capacity, column
from keras_samplers.logits.processors.base import Processor, ProcessorStep


class NoRepeatNgram(Processor):
    """Bans each token that followed an earlier occurrence of the last `n - 1`."""

    follows_history = True

    @staticmethod
    def params_for(no_repeat_ngram_size: int) -> Params:
        size = no_repeat_ngram_size
        return {"size": Param(size, 0), "max_size": Size(size, capacity(size))}

    def init(self, context: Context) -> Repeats:
        ids = context.token_ids
        longest = min(self.params["max_size"] - 1, ids.shape[1] or 2**31)
        return Repeats.from_history(ids, context.history_mask, max(longest, 1))

    def update(self, state: Repeats, tokens: Tensor) -> Repeats:
        return state.extend(tokens)

    def banned_ids(self, step: ProcessorStep) -> Tensor:
        size = column(self.params, "size")
        prefix_length = ops.where(size > 0, size - 1, 2**30)  # A size of 0 is off.
        repeats = step.state
        return ops.where(repeats.lengths >= prefix_length, repeats.tokens - 1, -1)
