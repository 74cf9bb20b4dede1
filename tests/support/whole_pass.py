"""Compares a `Generator`'s result with one uncached pass of its model."""

import numpy as np
from scipy.special import log_softmax

from tests.support import array


def assert_scored_by(logits_of, result, prompts, atol=2e-3):
    """Each generated token has the log-probability that `logits_of(row, ids)` gives.

    That takes one whole sequence, and returns its logits `[length, vocabulary]`.
    """
    ids, lengths, found = (
        array(x) for x in (result.token_ids, result.lengths, result.token_log_probs)
    )
    for row, prompt in enumerate(prompts):
        start, own = len(prompt), ids[row, 0, : lengths[row, 0]]
        assert own[:start].tolist() == prompt
        assert len(own) > start
        log_probs = log_softmax(array(logits_of(row, own[None])), -1)
        expected = log_probs[np.arange(start - 1, len(own) - 1), own[start:]]
        np.testing.assert_allclose(found[row, 0, start : len(own)], expected, atol=atol)
