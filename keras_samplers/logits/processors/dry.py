"""DRY, "don't repeat yourself": a penalty that grows with the length of a repeat.

It comes from text-generation-webui and llama.cpp.
"""

from typing import Any

from keras_samplers.arguments import size_limits
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.history import Repeats
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import Processor, ProcessorStep
from keras_samplers.logits.scatter import scatter_max
from keras_samplers.settings.table import PROCESSOR_SETTINGS

_MAX_COST = 1e30  # So that a penalty never becomes a ban.


class Dry(Processor):
    """Penalizes each token that would extend a repeat of at least the allowed length.

    The cost is `multiplier * base ** (length - allowed_length)`. A breaker is never
    penalized, and no repeat contains one.
    """

    follows_history = True

    @staticmethod
    def params_for(**settings: Any) -> Params:
        if "dry_multiplier" not in settings:
            return {}
        off_values = {"dry_multiplier": 0.0, "dry_base": 0.0, "dry_allowed_length": 0}
        params: Params = {
            name: Param(settings.get(name, PROCESSOR_SETTINGS[name].default), off)
            for name, off in off_values.items()
        }
        if breakers := settings.get("dry_breaker_ids"):
            params["breakers"] = Param(breakers, -1)
        return params

    def init(self, context: Context) -> Repeats:
        return Repeats.from_history(
            context.token_ids, context.history_mask, size_limits.DRY_REPEAT_LENGTH
        )

    def update(self, state: Repeats, tokens: Tensor) -> Repeats:
        return state.extend(tokens)

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        multiplier = column(self.params, "dry_multiplier")
        base = column(self.params, "dry_base")
        allowed_length = column(self.params, "dry_allowed_length")
        ids = step.state.tokens - 1
        lengths = ops.minimum(step.state.lengths, self._max_length(ids))
        excess = lengths - allowed_length
        growth = ops.maximum(base, 1.0) ** ops.cast(ops.maximum(excess, 0), "float32")
        costs = ops.minimum(multiplier * ops.minimum(growth, _MAX_COST), _MAX_COST)
        # The longest repeat that a token would extend is the one that costs most.
        ids = ops.where(excess >= 0, ids, -1)
        if (breakers := self.params.get("breakers")) is not None:
            ids = ops.where(_is_among(ids, breakers), -1, ids)
        return logits - scatter_max(ids, costs, logits.shape[-1])

    def _max_length(self, latest_first: Tensor) -> Tensor:
        """Returns `[R, 1]`: the longest repeat that contains no breaker.

        A repeat ends with the history, so it must begin after the last breaker.
        """
        if (breakers := self.params.get("breakers")) is None:
            return size_limits.DRY_REPEAT_LENGTH
        recent = latest_first[:, : size_limits.DRY_REPEAT_LENGTH]
        ages = ops.arange(ops.shape(recent)[1], dtype="int32")
        return ops.min(
            ops.where(_is_among(recent, breakers), ages, size_limits.DRY_REPEAT_LENGTH),
            axis=-1,
            keepdims=True,
        )


def _is_among(ids: Tensor, breakers: Tensor) -> Tensor:
    """Returns `[R, T]`: whether each of `ids` is one of its row's `breakers`."""
    return ops.any(ops.expand_dims(ids, 2) == ops.expand_dims(breakers, 1), axis=-1)
