"""`allowed_token_ids`: the only tokens that are generated."""

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits.processors.banned_tokens import BannedTokens


class AllowedTokens(BannedTokens):
    def banned(self, vocab_size: int) -> Tensor:
        has_list = self.params["ids"][:, :1] >= 0
        return ops.logical_and(has_list, ops.logical_not(super().banned(vocab_size)))
