import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from keras_samplers.logits.truncation import Truncation
from tests.support import array, oracle

SIZE = 700  # Several blocks, the last one short.
_rng = np.random.default_rng(0)
ROWS = {
    "smooth": 2 * _rng.normal(size=SIZE),
    "flat": np.zeros(SIZE),
    "ties": _rng.integers(0, 4, SIZE),
    "peaked": 30 * _rng.normal(size=SIZE),
    "holes": np.where(_rng.random(SIZE) < 0.7, np.nan, _rng.normal(size=SIZE)),
    "negative": -1000 + _rng.integers(0, 3, SIZE),
}
SETTINGS = [
    {},
    {"top_k": 9, "temperature": 0.7},
    {"top_p": 0.9},
    {"top_p": 0.02},
    {"min_p": 0.2},
    {"top_p": 0.5, "min_p": 0.1, "temperature": 1.5},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.some(3)
def test_draws_and_distribution_equal_the_sorted_rule(settings, mode):
    sampler = ks.RandomSampler(**settings, **mode)
    for logits in ROWS.values():
        logits = logits.astype("float32")
        expected = oracle.distribution(logits, **settings)
        found = array(sampler.distribution(logits))
        np.testing.assert_array_equal(found > 1e-30, expected > 1e-30)
        np.testing.assert_allclose(found, expected, atol=2e-6)
        draws = sampler.sample(np.tile(logits, (8000, 1)), seed=1)
        oracle.assert_follows(array(draws), expected)


class FixedNoise:
    def __init__(self, value):
        self.value = value

    def uniforms(self, round_=0):
        return ops.full((1, 2), self.value, "float32")


@pytest.mark.parametrize("uniform", [0.0, 2.0**-24, 1 - 2.0**-24, 1.0])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_extreme_random_numbers_never_reach_a_banned_token(uniform, settings):
    for size, only in [(3, 1), (SIZE, 0), (SIZE, 333), (SIZE, SIZE - 1)]:
        logits = np.where(np.arange(size) == only, 0.0, -np.inf).astype("float32")
        logits = ops.convert_to_tensor(logits[None])
        assert (
            array(
                Truncation(ks.RandomSampler(**settings)._strategy.tensors()).sample(
                    logits, FixedNoise(uniform)
                )
            )
            == only
        )
