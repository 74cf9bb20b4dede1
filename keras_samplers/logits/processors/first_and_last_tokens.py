"""Forces or bans tokens at the start of a sequence, and forces one at its limit.

The rules are those of Transformers' `forced_bos_token_id`, `forced_eos_token_id` and
`begin_suppress_tokens`, which its translation and summary checkpoints rely on.
"""

from typing import Any

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, Stage, Step
from keras_samplers.logits.scores import BANNED


class FirstAndLastTokens(Processor):
    stage = Stage.FORCE

    @staticmethod
    def params_for(**ids: Any) -> Params:
        return {name: Param(value, -1) for name, value in ids.items()}

    def banned_ids(self, step: Step) -> Tensor | None:
        if (ids := self.params.get("begin_banned_token_ids")) is None:
            return None
        place: Tensor = 0
        if (first := column(self.params, "forced_first_token_id")) is not None:
            # The token after a forced one is the first that is chosen.
            after_one = step.history_length - step.generated_length == 1
            place = ops.cast(ops.logical_and(first >= 0, after_one), "int32")
        return ops.where(step.generated_length == place, ids, -1)

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        if (first := column(self.params, "forced_first_token_id")) is not None:
            logits = _force(logits, ops.where(step.history_length == 1, first, -1))
        last = column(self.params, "forced_last_token_id")
        if last is not None and self.max_new_tokens is not None:
            at_limit = step.generated_length + 1 == self.max_new_tokens[:, None]
            logits = _force(logits, ops.where(at_limit, last, -1))
        return logits


def _force(logits: Tensor, ids: Tensor) -> Tensor:
    """Leaves each row only its one of `ids` `[R, 1]`, at no cost, unless that is -1."""
    own = ids == backend.arange(logits.shape[-1])
    return ops.where(ids < 0, logits, ops.where(own, ops.zeros_like(logits), BANNED))
