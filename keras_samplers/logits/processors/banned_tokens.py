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
        self._mask = self.hoist(self.banned)

    @staticmethod
    def params_for(**keyword: list[int]) -> Params:
        (ids,) = keyword.values()
        return {"ids": Param(ids, -1)}

    def banned(self, vocab_size: int) -> Tensor:
        """bool `[R, V]`."""
        ids = self.params["ids"]
        return scatter(ids, ops.ones_like(ids), vocab_size) > 0

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        return ops.where(self._mask(logits.shape[-1]), BANNED, logits)
