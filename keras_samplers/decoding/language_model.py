"""The protocol through which the engine runs any model."""

import abc
from typing import NamedTuple

from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import rows

# The logits `[R, V]`, any hidden state `[R, hidden size]`, and the new cache.
Prediction = tuple[Tensor, Tensor | None, Tree]


class Prefix(NamedTuple):
    """Tokens that begin every prompt of a batch, and that the model has already read.

    Attributes:
        cache: The cache of one row without padding, with room for the model's `length`.
        length: int32 `[]`, the number of tokens.
    """

    cache: Tree
    length: Tensor


class RowPrefixes(Prefix):
    """A `Prefix` whose cache has a row for each prompt, and may have any length."""


class LanguageModel(abc.ABC):
    """A model that is bound to one batch. Each trace makes a new one.

    The cache, usually a KV cache, is a tree whose layout only the model knows. R is
    the number of the search's rows: `rows_per_prompt` for each of the B prompts.

    Attributes:
        vocab_size: `None` if it is unknown until the model returns its first logits.
        length: How many positions of the buffer the model sees, and has room for in
            its cache. `None` for the whole buffer.
        can_verify: Whether the model implements `verify`.
        is_pure: Whether `forward` has no side effects, other than writes to its cache
            that do no harm when they are repeated.
    """

    vocab_size: int | None = None
    length: int | None = None
    can_verify: bool = False
    is_pure: bool = False

    @abc.abstractmethod
    def prefill(self) -> tuple[Tree, Tensor | None]:
        """Reads the prompts.

        Returns:
            The cache for R rows, and the prompts' hidden states
            `[B, length, hidden size]`, or `None` if the model has none.
        """

    def prefill_after(self, prefix: Prefix) -> tuple[Tree, Tensor | None]:
        """Like `prefill`, but skips a cached `prefix`, and returns no hidden states."""
        raise NotImplementedError

    def use_packed(self, kernels: Tree) -> None:
        """Has its steps read the weights that `Adapter.packed_kernels` returned."""
        raise NotImplementedError

    def prepare(self) -> None:  # noqa: B027
        """Computes, before the loop, what all calls of `forward` and `verify` share."""

    @abc.abstractmethod
    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        """Predicts position `index` of `token_ids` `[R, T]`, with float32 logits."""

    def verify(
        self, token_ids: Tensor, cache: Tree, index: Tensor, k: int
    ) -> tuple[Tensor, Tree]:
        """Predicts `k + 1` positions from `index` on, in one pass over a draft.

        Returns:
            The logits `[R, k + 1, V]`, and the new cache.
        """
        raise NotImplementedError

    def reorder(self, cache: Tree, parents: Tensor) -> Tree:
        """Returns a cache in which row `i` continues row `parents[i]`."""
        return rows.take(cache, parents)

    def resize(self, cache: Tree) -> Tree:
        """Fits a cache that was made for another `length` to this model's."""
        return cache

    def shift(self, cache: Tree, by: int) -> Tree:
        """Like `resize`, for rows that move `by` positions right in their buffer.

        Only a model that accepts left padding implements it.
        """
        raise NotImplementedError
