"""Runs the reference cases, and compares with Transformers' results."""

import numpy as np

import keras_samplers as ks
from tests.support import array, new_tokens


def sampler_for(case, **flags):
    return type(ks.get(case["sampler"]))(**case["options"], **flags)


def assert_matches(case, result, tolerance=1e-4):
    tokens = new_tokens(result, case["prompts"])
    assert tokens == [expected["new_tokens"] for expected in case["expected"]]
    for scores, expected in zip(array(result.scores), case["expected"], strict=True):
        if expected["scores"] is not None:
            np.testing.assert_allclose(scores, expected["scores"], atol=tolerance)


def drive(search, logits_of, prompts):
    """Runs a search from `start` on a model that is a function of a list of ids."""
    rows = [list(prompt) for prompt in prompts]
    while not search.done:
        tokens, beam_indices = search.step(np.array([logits_of(row) for row in rows]))
        rows = [
            [*rows[i], token] for token, i in zip(tokens, beam_indices, strict=True)
        ]
    return search.result()
