"""Top-n-sigma, epsilon, eta and XTC."""

import numpy as np
import pytest

import keras_samplers as ks
from tests.logits import QUICKEST_MODE, TURNS_ON_JAX
from tests.support import array, log, oracle
from tests.support.models import random_model, shared_generator

pytestmark = TURNS_ON_JAX
P = [0.5, 0.3, 0.15, 0.05]
EACH_CUT = [
    {"top_n_sigma": 1.5},
    {"epsilon_cutoff": 3e-3},
    {"eta_cutoff": 0.01},
    {"xtc_probability": 0.7, "xtc_threshold": 0.02},
]


@pytest.mark.parametrize(
    ("logits", "settings", "weights"),
    [
        # The deviation of 3, 1, 1 and -1 is 1.41, whatever the temperature.
        ([3, 1, 1, -1, -np.inf], {"top_n_sigma": 1.4}, [1, 0, 0, 0, 0]),
        (
            [3, 1, 1, -1, np.nan],
            {"top_n_sigma": 1.5, "temperature": 2},
            [np.e, 1, 1, 0, 0],
        ),
        ([1, -1], {"top_n_sigma": 2}, [np.e**2, 1]),
        ([0, -1e30, 0], {"top_n_sigma": 0}, [1, 0, 1]),
        (log(P), {"epsilon_cutoff": 0.15}, [0.5, 0.3, 0.15, 0]),
        (log(P), {"epsilon_cutoff": 0.35, "top_k": 2}, [0.5, 0.3, 0, 0]),
        ([0, 0, -1], {"epsilon_cutoff": 0.9}, [1, 1, 0]),
        # exp(-entropy) is 0.319, and its product with the root of 0.2 is 0.143.
        (log(P), {"eta_cutoff": 0.2}, [0.5, 0.3, 0.15, 0]),
        (log(P), {"xtc_probability": 1}, [0, 0, 0.15, 0.05]),
        (log(P), {"xtc_probability": 0.2}, [0.4, 0.24, 0.27, 0.09]),
        (log(P), {"xtc_probability": 1, "xtc_threshold": 0.4}, P),
        (np.zeros(10), {"xtc_probability": 1}, [0] * 9 + [1]),
        (log(P), {"xtc_probability": 1, "temperature": 0}, [1, 0, 0, 0]),
    ],
)
def test_known_answers(logits, settings, weights):
    sampler = ks.RandomSampler(**settings, **QUICKEST_MODE)
    probabilities = array(sampler.distribution(np.float32(logits)))
    np.testing.assert_allclose(
        probabilities, np.divide(weights, np.sum(weights)), atol=1e-5
    )


@pytest.mark.parametrize("settings", EACH_CUT, ids=str)
@pytest.mark.parametrize("top_p", [None, 0.9])
def test_each_alone_equals_its_rule(settings, top_p):
    logits = np.random.default_rng(0).normal(size=1500).astype("float32") * 2
    sampler = ks.RandomSampler(**settings, top_p=top_p, **QUICKEST_MODE)
    expected = oracle.distribution(logits, top_p=top_p, **settings)
    assert np.abs(expected - oracle.distribution(logits, top_p=top_p)).sum() > 0.05
    np.testing.assert_allclose(array(sampler.distribution(logits)), expected, atol=1e-6)
    draws = sampler.sample(np.tile(logits, (2000, 1)), seed=0)
    oracle.assert_follows(array(draws), expected)


@pytest.mark.peers
@pytest.mark.slow
@pytest.mark.turns(2)
def test_epsilon_and_eta_equal_transformers():
    import torch
    import transformers as peer

    logits = np.random.default_rng(0).normal(size=(40, 900)).astype("float32")
    logits *= np.linspace(0.2, 6, 40, dtype="float32")[:, None]
    warpers = [peer.TopPLogitsWarper(0.97), peer.TypicalLogitsWarper(0.95)]
    warpers += [peer.EpsilonLogitsWarper(1e-3), peer.EtaLogitsWarper(0.02)]
    expected = peer.LogitsProcessorList(warpers)(None, torch.tensor(logits)).softmax(-1)
    config = {"do_sample": True, "top_k": 0, "top_p": 0.97, "typical_p": 0.95}
    config |= {"epsilon_cutoff": 1e-3, "eta_cutoff": 0.02}
    probabilities = ks.from_generation_config(config).distribution(logits)
    np.testing.assert_allclose(array(probabilities), expected.tolist(), atol=1e-5)


def test_rows_with_different_cuts_share_a_batch():
    samplers = [ks.RandomSampler(**x) for x in EACH_CUT]
    samplers += [ks.TopPSampler(0.7, dry_multiplier=2.0), ks.GreedySampler()]
    samplers += [
        ks.RandomSampler(top_k=9, epsilon_cutoff=0.1, allowed_token_ids=[3, 5])
    ]
    model = shared_generator(random_model, 200, **QUICKEST_MODE)
    seeds = range(len(samplers))
    call = {"max_new_tokens": 5}
    together = model.generate([[3, 3, 3]] * 7, sampler=samplers, seed=seeds, **call)
    assert together == [
        model.generate([3, 3, 3], sampler=x, seed=i, **call)
        for i, x in enumerate(samplers)
    ]


def test_other_numbers_compile_nothing(traces):
    def sample(x):
        settings = {"top_n_sigma": 9 * x, "epsilon_cutoff": x / 9, "eta_cutoff": x / 9}
        settings |= {"xtc_probability": x, "xtc_threshold": x, "dry_multiplier": x}
        settings |= {"dry_base": 1 + x, "dry_allowed_length": int(10 * x)}
        ks.RandomSampler(**settings).sample(log(P), [1, 1])
        ks.MirostatSampler(9 * x, x).sample(log(P))

    sample(0.1)
    before = len(traces)
    for x in (0.2, 0.75):
        sample(x)
    assert len(traces) == before


@pytest.mark.parametrize(
    "settings",
    [
        {"top_n_sigma": -1},
        {"epsilon_cutoff": 1.0},
        {"eta_cutoff": -0.1},
        {"xtc_probability": 1.1},
        {"xtc_threshold": float("nan")},
        {"allowed_token_ids": []},
        {"dry_multiplier": -1},
        {"dry_base": 0.5},
        {"dry_allowed_length": 0},
        {"dry_allowed_length": 65},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=f"Received: {next(iter(settings))}="):
        ks.RandomSampler(**settings)


@pytest.mark.parametrize("spread", [0.0, 0.3, 2.0, 9.0])
@pytest.mark.parametrize("step", [1e-9, 0.02])
def test_top_p_finds_its_last_token_with_and_without_ties(spread, step):
    """A few ties are among the candidates, and many need the full bisection."""
    logits = np.random.default_rng(0).normal(size=(3, 6001)) * spread
    logits = np.float32(np.round(logits / step) * step)
    for top_p in (1e-9, 0.5, 0.98):
        probabilities = ks.TopPSampler(top_p, **QUICKEST_MODE).distribution(logits)
        expected = [oracle.distribution(x, top_p=top_p) > 0 for x in logits]
        np.testing.assert_array_equal(array(probabilities) > 0, expected)
