"""DRY, "don't repeat yourself": a penalty that grows with the length of a repeat.

It comes from text-generation-webui and llama.cpp.
"""

from typing import Any

from keras import ops

from keras_samplers import _limits
from keras_samplers._keywords import KEYWORDS
from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import scatter_max
from keras_samplers.logits.history import Repeats
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, Stage, Step

_LARGEST = 1e30  # Of a penalty, which must not become a ban.


class Dry(Processor):
    stage = Stage.SEQUENCE_PENALTY
    follows_history = True

    @staticmethod
    def params_for(**given: Any) -> Params:
        if "dry_multiplier" not in given:
            return {}
        off = {"dry_multiplier": 0.0, "dry_base": 0.0, "dry_allowed_length": 0}
        params: Params = {
            name: Param(given.get(name, KEYWORDS[name].default), x)
            for name, x in off.items()
        }
        if breakers := given.get("dry_breaker_ids"):
            params["breakers"] = Param(breakers, -1)
        return params

    def init(self, context: Context) -> Repeats:
        return Repeats.of(context.token_ids, context.history_mask, _limits.REPEAT)

    def update(self, state: Repeats, tokens: Tensor) -> Repeats:
        return state.extend(tokens)

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        multiplier, base, allowed = (
            self.params[f"dry_{name}"][:, None]
            for name in ("multiplier", "base", "allowed_length")
        )
        ids, lengths = step.state.tokens - 1, step.state.lengths
        beyond = ops.minimum(lengths, self._longest(ids)) - allowed
        growth = ops.maximum(base, 1.0) ** ops.cast(ops.maximum(beyond, 0), "float32")
        costs = ops.minimum(multiplier * ops.minimum(growth, _LARGEST), _LARGEST)
        # The longest repeat that a token would extend is the one that costs most.
        ids = ops.where(beyond >= 0, ids, -1)
        return logits - scatter_max(ids, costs, logits.shape[-1])

    def _longest(self, latest_first: Tensor) -> Tensor:
        """`[R, 1]`: a repeat ends the history, so it begins after the last breaker."""
        if (breakers := self.params.get("breakers")) is None:
            return _limits.REPEAT
        recent = latest_first[:, : _limits.REPEAT]
        breaks = ops.any(recent[:, :, None] == breakers[:, None], axis=-1)
        ages = ops.arange(ops.shape(recent)[1], dtype="int32")
        return ops.min(ops.where(breaks, ages, _limits.REPEAT), axis=-1, keepdims=True)
