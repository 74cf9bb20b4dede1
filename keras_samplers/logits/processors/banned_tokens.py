"""`banned_token_ids`: tokens that are never generated."""

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.params import Param, Params
from keras_samplers.logits.processors.base import Processor, ProcessorStep
from keras_samplers.logits.scatter import scatter
from keras_samplers.logits.scores import BANNED


class BannedTokens(Processor):
    """Bans a fixed list of tokens.

    It builds a mask once instead of using `banned_ids`, which scatters at each step,
    since the list may be most of the vocabulary.
    """

    def __init__(self, *args: Tensor) -> None:
        super().__init__(*args)
        self._mask = self.precompute(self.banned)

    @staticmethod
    def params_for(**keyword: list[int]) -> Params:
        (ids,) = keyword.values()  # `AllowedTokens` has another keyword.
        return {"ids": Param(ids, -1)}

    def banned(self, vocab_size: int) -> Tensor:
        """Returns bool `[R, V]`: the tokens to ban."""
        ids = self.params["ids"]
        return scatter(ids, ops.ones_like(ids), vocab_size) > 0

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        return ops.where(self._mask(logits.shape[-1]), BANNED, logits)
