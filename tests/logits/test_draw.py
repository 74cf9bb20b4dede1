"""Every cut keeps exactly the tokens that sorting would, and draws follow them."""

import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from keras_samplers.logits.cuts import CUTS
from keras_samplers.logits.truncation import Truncation
from tests.support import array, oracle

VOCAB_SIZE = 251  # A prime, so that the last of its several blocks is short.
DRAWS = 3000
_rng = np.random.default_rng(0)
_half_nan = np.where(_rng.random(VOCAB_SIZE) < 0.5, np.nan, 0.0)
ROWS = {
    "smooth": 2 * _rng.normal(size=VOCAB_SIZE),
    "flat": np.zeros(VOCAB_SIZE),
    "ties": _rng.integers(0, 4, VOCAB_SIZE),
    "peaked": 30 * _rng.normal(size=VOCAB_SIZE),
    "holes": _half_nan + _rng.normal(size=VOCAB_SIZE),
    "negative": -1000 + _rng.integers(0, 3, VOCAB_SIZE),
}
LOGITS = np.float32(list(ROWS.values()))
SETTINGS = [
    {},
    {"top_k": 3},  # Few enough to be looked for in blocks.
    {"top_k": 9, "temperature": 0.7},
    {"top_p": 0.9},
    {"top_p": 0.02},
    {"min_p": 0.2},
    {"top_p": 0.5, "min_p": 0.1, "temperature": 1.5},
    {"top_n_sigma": 1.5},
    {"typical_p": 0.8},
    {"epsilon_cutoff": 3e-3},
    {"eta_cutoff": 0.1},
    {"xtc_probability": 0.7, "xtc_threshold": 0.02},
]
MIROSTAT_TAU = 4.0


def assert_is_exact(sampler, rule):
    """Compares the sampler's distribution and draws with `rule`, on each of `ROWS`."""
    distributions = array(sampler.distribution(LOGITS))
    for name, logits, actual in zip(ROWS, LOGITS, distributions, strict=True):
        expected = rule(logits)
        np.testing.assert_array_equal(actual > 1e-30, expected > 1e-30, err_msg=name)
        np.testing.assert_allclose(actual, expected, atol=2e-6, err_msg=name)
        draws = sampler.sample(np.tile(logits, (DRAWS, 1)), seed=1)
        oracle.assert_follows(array(draws), expected)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_draws_and_distribution_equal_the_sorted_rule(settings, mode):
    sampler = ks.RandomSampler(**settings, **mode)
    assert_is_exact(sampler, lambda logits: oracle.distribution(logits, **settings))


def test_mirostats_first_draw_equals_its_rule(mode):
    sampler = ks.MirostatSampler(MIROSTAT_TAU, **mode)
    assert_is_exact(sampler, lambda logits: oracle.mirostat(logits, 2 * MIROSTAT_TAU))


def test_every_cut_is_among_the_cases():
    tested = {name for settings in SETTINGS for name in settings} | {"mu"}
    assert {name for cut in CUTS for name in cut.off_values} <= tested


@pytest.mark.parametrize("settings", SETTINGS[1:], ids=str)
def test_each_case_cuts_something(settings):
    logits = ROWS["smooth"]
    uncut = oracle.distribution(logits, settings.get("temperature", 1.0))
    assert np.abs(oracle.distribution(logits, **settings) - uncut).sum() > 0.05


class FixedNoise:
    """Gives each row one number of `uniforms`, in every round."""

    def __init__(self, uniforms):
        self._uniforms = np.float32(uniforms)[:, None].repeat(2, axis=1)

    def uniforms(self, round_=0):
        return ops.convert_to_tensor(self._uniforms)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize(
    ("vocab_size", "allowed_ids"), [(3, [1]), (VOCAB_SIZE, [0, 133, VOCAB_SIZE - 1])]
)
def test_extreme_random_numbers_never_reach_a_banned_token(
    settings, vocab_size, allowed_ids
):
    """Each row allows one token, and each such row meets each extreme number."""
    extremes = [0.0, 2.0**-24, 1 - 2.0**-24, 1.0]
    expected = np.repeat(allowed_ids, len(extremes))
    logits = np.where(np.arange(vocab_size) == expected[:, None], 0.0, -np.inf)
    truncation = Truncation(ks.RandomSampler(**settings)._strategy.tensors())
    noise = FixedNoise(extremes * len(allowed_ids))
    tokens = truncation.sample(ops.convert_to_tensor(logits, "float32"), noise)
    np.testing.assert_array_equal(array(tokens), expected)
