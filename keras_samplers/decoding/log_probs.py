"""The model's own log-probabilities, which a search records beside its tokens."""

from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor
from keras_samplers.logits import blocks
from keras_samplers.logits.scores import log_softmax, sanitize


class LogProbs(NamedTuple):
    """Of some tokens `[...]`, and of the n likeliest in the place of each."""

    own: Tensor  # [...]
    top_ids: Tensor | None = None  # int32 [..., n]
    top: Tensor | None = None  # [..., n]

    @classmethod
    def zeros(cls, like: Tensor, n: int | None) -> "LogProbs":
        own = ops.zeros_like(like, dtype="float32")
        if n is None:
            return cls(own)
        top = own[..., None] + ops.zeros((n,), "float32")
        return cls(own, ops.cast(top, "int32"), top)

    @classmethod
    def of(cls, logits: Tensor, tokens: Tensor, n: int | None = None) -> "LogProbs":
        """What unprocessed `logits` `[R, V]` give to `tokens` `[R, k]`."""
        scores = sanitize(logits)
        own = backend.gather_each(scores, ops.clip(tokens, 0, logits.shape[1] - 1))
        if n is None:
            return cls(log_softmax(scores, of=own))
        check_top(n, logits.shape[1])
        top, ids = blocks.top_k(logits, n)
        both = ops.concatenate([top, own], axis=1)
        both = log_softmax(scores, of=both, has_best=True)
        zeros = ops.zeros_like(tokens)[..., None]
        top = both[:, None, :n] + ops.cast(zeros, "float32")
        return cls(both[:, n:], ids[:, None] + zeros, top)


def check_top(n: int | None, vocab_size: int) -> None:
    if n is not None and n > vocab_size:
        expected = f"at most the vocabulary size, {vocab_size}"
        raise ValueError(complaint("top_log_probs", expected, n))
