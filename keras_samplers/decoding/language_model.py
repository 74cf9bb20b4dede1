"""The protocol through which the engine runs any model."""

import abc
from typing import NamedTuple

from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import rows

Prediction = tuple[Tensor, Tensor | None, Tree]  # Logits, hidden state and cache.


class Prefix(NamedTuple):
    """The first tokens of every prompt in a batch, which the model has already read."""

    cache: Tree  # Of one row without padding, with room for the model's `length`.
    length: Tensor  # int32 []


class LanguageModel(abc.ABC):
    """A model bound to one batch, once for each trace.

    The cache, usually a KV cache, is a tree whose layout only the model knows. R is
    the search's rows: `rows_per_prompt` for each of the B prompts.
    """

    vocab_size: int | None = None
    """`None` if only the first logits will tell."""
    length: int | None = None
    """How much of the buffer it sees and has room for in its cache, if not all."""
    can_verify: bool = False

    @abc.abstractmethod
    def prefill(self) -> tuple[Tree, Tensor | None]:
        """The cache for R rows, and the prompts' hidden states `[B, length, size]`."""

    def prefill_after(self, prefix: Prefix) -> tuple[Tree, Tensor | None]:
        """As `prefill`, for a model that can skip a prefix. No hidden states."""
        raise NotImplementedError

    def prepare(self) -> None:  # noqa: B027
        """Does, before the loop, what all calls of `forward` and `verify` share."""

    @abc.abstractmethod
    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        """float32 logits `[R, V]` for position `index` of `token_ids` `[R, T]`."""

    def verify(
        self, token_ids: Tensor, cache: Tree, index: Tensor, k: int
    ) -> tuple[Tensor, Tree]:
        """Logits `[R, k + 1, V]` from position `index` on, and the cache."""
        raise NotImplementedError

    def reorder(self, cache: Tree, parents: Tensor) -> Tree:
        """The cache in which row `i` continues row `parents[i]`."""
        return rows.take(cache, parents)

    def resize(self, cache: Tree) -> Tree:
        """A cache that was made for another `length`, fitted to this one."""
        return cache

    def shift(self, cache: Tree, by: int) -> Tree:
        """`resize`, for rows that move `by` places to the right in their buffer.

        Only for a model that takes padding before its prompts.
        """
        raise NotImplementedError
