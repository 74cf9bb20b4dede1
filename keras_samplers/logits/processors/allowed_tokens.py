"""`allowed_token_ids`: the only tokens that are generated."""

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.processors.banned_tokens import BannedTokens


class AllowedTokens(BannedTokens):
    """Bans the tokens that are not on the list, in the rows that have a list."""

    def banned(self, vocab_size: int) -> Tensor:
        has_list = self.params["ids"][:, :1] >= 0
        is_listed = super().banned(vocab_size)
        return ops.logical_and(has_list, ops.logical_not(is_listed))
