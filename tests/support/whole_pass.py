"""Compares a `Generator`'s result with one uncached pass of its model."""

import numpy as np
from scipy.special import log_softmax

from tests.support import array


def assert_scored_by(logits_of, result, prompts, atol=2e-3):
    """Asserts that each generated token has the log-probability of a whole pass.

    Args:
        logits_of: `logits_of(row, ids)` takes the index of a prompt and its first
            sequence as `[1, length]`, and returns logits `[length, vocabulary]`. Any
            further positions are ignored.
        result: What `decode` returned.
        prompts: The ids of each prompt.
        atol: The tolerance.
    """
    token_ids = array(result.token_ids)[:, 0]
    lengths = array(result.lengths)[:, 0]
    token_log_probs = array(result.token_log_probs)[:, 0]
    for row, prompt in enumerate(prompts):
        start = len(prompt)
        end = lengths[row]
        ids = token_ids[row, :end]
        assert ids[:start].tolist() == prompt
        assert end > start
        log_probs = log_softmax(array(logits_of(row, ids[None]))[:end], -1)
        expected = log_probs[np.arange(start - 1, end - 1), ids[start:]]
        np.testing.assert_allclose(token_log_probs[row, start:end], expected, atol=atol)


def first_sequences(result):
    """Each prompt's first sequence, as right-padded ids and their int32 mask."""
    lengths = array(result.lengths)[:, :1]
    ids = array(result.token_ids)[:, 0, : lengths.max()]
    mask = np.int32(np.arange(ids.shape[1]) < lengths)
    return ids * mask, mask
