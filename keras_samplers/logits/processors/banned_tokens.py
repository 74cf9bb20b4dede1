"""`banned_token_ids`: tokens that are never generated."""

from typing import Any

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import scatter
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, Step
from keras_samplers.logits.scores import BANNED


class BannedTokens(Processor):
    """Not through `banned_ids`, since the list may be most of the vocabulary."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        ids = self.params["ids"]
        self._mask = self.hoist(lambda size: scatter(ids, ops.ones_like(ids), size) > 0)

    @staticmethod
    def params_for(banned_token_ids: list[int]) -> Params:
        return {"ids": Param(banned_token_ids, -1)}

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        return ops.where(self._mask(logits.shape[-1]), BANNED, logits)
