"""The log-probabilities that any `LanguageModel` gives to tokens which are known."""

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.log_probs import LogProbs


def log_probs(model: LanguageModel, batch: Batch, end: Tensor, window: int) -> Tensor:
    """`[B, T]`: those of the buffer's tokens, at least from its `start` to `end`.

    A model that can verify takes `window` positions at a time, fewer than T.
    """
    ids, length = batch.token_ids, batch.token_ids.shape[1]
    window = window if model.can_verify else 1
    cache, _ = model.prefill()
    model.prepare()

    def read(loop: Tree) -> Tree:
        index, cache, found = loop
        index = ops.minimum(index, length - window)
        if window == 1:
            logits, _, cache = model.forward(ids, cache, index)
        else:
            logits, cache = model.verify(ids, cache, index, window - 1)
        tokens = backend.gather(ids, index + backend.arange(window), axis=1)
        flat = ops.reshape(logits, (-1, logits.shape[-1])), ops.reshape(tokens, (-1, 1))
        own = ops.reshape(LogProbs.of(*flat).own, (-1, window))
        return index + window, cache, backend.update(found, own, index, axis=1)

    first = batch.start, cache, ops.zeros_like(ids, dtype="float32")
    return backend.while_loop(lambda loop: loop[0] < end, read, first)[2]
