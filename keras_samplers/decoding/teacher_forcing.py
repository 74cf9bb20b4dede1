"""Scores the tokens that are already in a buffer, under any `LanguageModel`."""

from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.log_probs import LogProbs

# The next position to score, the model's cache, and the log-probabilities `[B, T]`.
_Loop = tuple[Tensor, Tree, Tensor]


def log_probs(model: LanguageModel, batch: Batch, end: Tensor, window: int) -> Tensor:
    """Returns `[B, T]`: the log-probability of each token in the batch's buffer.

    Args:
        model: The model, bound to `batch`.
        batch: The tokens. At least those from `batch.start` to `end` are scored.
        end: int32 `[]`, the position after the last one to score.
        window: How many positions to score in one call, fewer than T. A model that
            cannot `verify` takes one at a time.
    """
    token_ids = batch.token_ids
    length = token_ids.shape[1]
    if not model.can_verify:
        window = 1
    cache, _ = model.prefill()
    model.prepare()

    def score_window(loop: _Loop) -> _Loop:
        index, cache, scores = loop
        index = ops.minimum(index, length - window)
        if window == 1:
            logits, _, cache = model.forward(token_ids, cache, index)
        else:
            logits, cache = model.verify(token_ids, cache, index, window - 1)
        tokens = backend.gather(token_ids, index + backend.arange(window), axis=1)
        flat_logits = ops.reshape(logits, (-1, logits.shape[-1]))
        flat_scores = LogProbs.of(flat_logits, ops.reshape(tokens, (-1, 1))).chosen
        window_scores = ops.reshape(flat_scores, (-1, window))
        scores = backend.update_slice(scores, window_scores, index, axis=1)
        return index + window, cache, scores

    first = batch.start, cache, ops.zeros_like(token_ids, dtype="float32")
    _, _, scores = backend.while_loop(lambda loop: loop[0] < end, score_window, first)
    return scores
