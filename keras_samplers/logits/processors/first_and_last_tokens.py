"""Forces or bans tokens at the start of a sequence, and forces one at its limit.

The rules are those of Transformers' `forced_bos_token_id`, `forced_eos_token_id` and
`begin_suppress_tokens`, which its translation and summary checkpoints rely on.
"""

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, ProcessorStep
from keras_samplers.logits.scores import BANNED


class FirstAndLastTokens(Processor):
    """Applies the three keywords by each row's own length. -1 turns a param off."""

    @staticmethod
    def params_for(**ids: int | list[int]) -> Params:
        return {name: Param(value, -1) for name, value in ids.items()}

    def banned_ids(self, step: ProcessorStep) -> Tensor | None:
        if (ids := self.params.get("begin_banned_token_ids")) is None:
            return None
        first_free_step: Tensor = 0
        if (first := column(self.params, "forced_first_token_id")) is not None:
            # If the first token is forced, the ban applies to the one after it.
            prompt_length = step.history_length - step.generated_length
            is_forced = ops.logical_and(first >= 0, prompt_length == 1)
            first_free_step = ops.cast(is_forced, "int32")
        return ops.where(step.generated_length == first_free_step, ids, -1)

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        if (first := column(self.params, "forced_first_token_id")) is not None:
            logits = _force(logits, ops.where(step.history_length == 1, first, -1))
        last = column(self.params, "forced_last_token_id")
        if last is not None and self.max_new_tokens is not None:
            at_limit = step.generated_length + 1 == self.max_new_tokens[:, None]
            logits = _force(logits, ops.where(at_limit, last, -1))
        return logits


def _force(logits: Tensor, ids: Tensor) -> Tensor:
    """Gives each row's token in `ids` `[R, 1]` the score 0, and bans all others.

    A row whose id is -1 stays as it is.
    """
    is_forced = ids == backend.arange(logits.shape[-1])
    forced_logits = ops.where(is_forced, ops.zeros_like(logits), BANNED)
    return ops.where(ids < 0, logits, forced_logits)
