"""The model's unprocessed log-probabilities, which a search records with its tokens."""

from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.arguments.checks import complaint
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits import blocks
from keras_samplers.logits.scores import log_softmax, sanitize


class LogProbs(NamedTuple):
    """The log-probabilities of some tokens, and of their n likeliest alternatives.

    Attributes:
        chosen: float32 `[...]`, the log-probability of each token.
        top_ids: int32 `[..., n]`, the likeliest tokens at each token's position. `None`
            unless `top_log_probs=n` was asked for.
        top_values: float32 `[..., n]`, the log-probabilities of `top_ids`.
    """

    chosen: Tensor
    top_ids: Tensor | None = None
    top_values: Tensor | None = None

    @classmethod
    def zeros(cls, like: Tensor, n: int | None) -> "LogProbs":
        """Returns zeros for tokens in the shape of `like`."""
        chosen = ops.zeros_like(like, dtype="float32")
        if n is None:
            return cls(chosen)
        top_values = chosen[..., None] + ops.zeros((n,), "float32")
        return cls(chosen, ops.cast(top_values, "int32"), top_values)

    @classmethod
    def of(cls, logits: Tensor, tokens: Tensor, n: int | None = None) -> "LogProbs":
        """Computes them for `tokens` `[R, k]` from unprocessed `logits` `[R, V]`."""
        vocab_size = logits.shape[1]
        scores = sanitize(logits)
        chosen = backend.gather_each(scores, ops.clip(tokens, 0, vocab_size - 1))
        if n is None:
            return cls(log_softmax(scores, of=chosen))
        check_top(n, vocab_size)
        top_scores, top_ids = blocks.top_k(logits, n)
        both = ops.concatenate([top_scores, chosen], axis=1)
        both = log_softmax(scores, of=both, has_best=True)
        zeros = ops.zeros_like(tokens)[..., None]  # Broadcasts to `[R, k, n]`.
        top_values = both[:, None, :n] + ops.cast(zeros, "float32")
        return cls(both[:, n:], top_ids[:, None] + zeros, top_values)


def check_top(n: int | None, vocab_size: int) -> None:
    """Raises if `top_log_probs=n` asks for more tokens than the vocabulary has."""
    if n is not None and n > vocab_size:
        expected = f"at most the vocabulary size, {vocab_size}"
        raise ValueError(complaint("top_log_probs", expected, n))
