import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, log, oracle, reference

NAN, INF = np.nan, np.inf
KNOWN = [
    ([0, 0, 0, 0], {"top_p": 0.5}, [0.5, 0.5, 0, 0]),
    ([0, 0, 0, 0], {"top_p": 1.0}, [0.25] * 4),
    ([0] * 10, {"top_p": 0.3}, [1 / 3] * 3 + [0] * 7),
    ([1, 1, 1, 1], {"top_k": 3}, [1 / 3] * 3 + [0]),
    (log([0.15, 0.5, 0.05, 0.3]), {"top_p": 0.6}, [0, 0.625, 0, 0.375]),
    (log([0.4, 0.3, 0.2, 0.1]), {"top_k": 2, "top_p": 0.5}, [1, 0, 0, 0]),
    (log([0.4, 0.3, 0.2, 0.1]), {"top_k": 10}, [0.4, 0.3, 0.2, 0.1]),
    ([0, 5, -1], {"temperature": 0}, [0, 1, 0]),
    ([0, 5, -1], {"temperature": 1e-38}, [0, 1, 0]),
    (log([0.5, 0.3, 0.2]), {"temperature": 0.5, "top_p": 0.6}, [1, 0, 0]),
    ([500, 500, 500], {}, [1 / 3] * 3),
    ([0, 1e9, 0], {}, [0, 1, 0]),
    ([0, INF, 0], {"top_p": 0.9}, [0, 1, 0]),
    ([1, 2, NAN], {"top_k": 1}, [0, 1, 0]),
    ([NAN, 2, 1], {"top_k": 1}, [0, 1, 0]),
    ([2, 2, 0], {"min_p": 1.0}, [0.5, 0.5, 0]),
]


@pytest.mark.parametrize(("logits", "settings", "expected"), KNOWN)
@pytest.mark.every_mode
def test_known_distributions(logits, settings, expected, mode):
    if not mode.get("run_eagerly"):
        # With one vocabulary size and the same cuts named, all cases share a program.
        padding = (0, 10 - len(logits))
        logits = np.pad(np.float32(logits), padding, constant_values=-INF)
        expected = np.pad(expected, padding)
        settings = {"top_k": 10, "top_p": 1.0, "min_p": 0.0} | settings
    sampler = ks.RandomSampler(**settings, **mode)
    np.testing.assert_allclose(array(sampler.distribution(logits)), expected, atol=1e-6)
    draws = sampler.sample(np.tile(logits, (2000, 1)), seed=0)
    oracle.assert_follows(array(draws), expected)


@pytest.mark.parametrize("case", reference("distributions")["cases"])
@pytest.mark.slow
@pytest.mark.reference
def test_distributions_of_transformers(case, mode):
    sampler = ks.RandomSampler(**case["options"], **mode)
    probabilities = array(sampler.distribution(case["logits"]))
    np.testing.assert_allclose(probabilities, case["expected"], atol=1e-6)
    draws = sampler.sample(np.tile(case["logits"], (4000, 1)), seed=0)
    oracle.assert_follows(array(draws), case["expected"])


@pytest.mark.parametrize(
    ("sampler", "settings"),
    [
        (ks.GreedySampler(), {"temperature": 0}),
        (ks.TopKSampler(), {"top_k": 5}),
        (ks.TopPSampler(), {"top_p": 0.9}),
        (
            ks.TopPSampler(0.7, 6, temperature=2),
            {"top_p": 0.7, "top_k": 6, "temperature": 2},
        ),
        (ks.MinPSampler(), {"min_p": 0.05}),
    ],
    ids=repr,
)
def test_named_samplers_apply_their_rule(sampler, settings):
    logits = 2 * np.random.default_rng(0).normal(size=60).astype("float32")
    expected = oracle.distribution(logits, **settings)
    np.testing.assert_allclose(array(sampler.distribution(logits)), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["greedy", "random", "top_k", "top_p", "min_p"])
def test_bad_numbers_are_banned_row_by_row(name, mode):
    sampler = type(ks.get(name))(**mode)
    good = [[-40, 2, NAN, -INF, -50, -60], [NAN, 2, -40, -INF, -50, -60]]
    logits = np.array([[NAN] * 6, [-INF] * 6, *good])
    assert array(sampler.sample(logits)).tolist() == [-1, -1, 1, 1]
    np.testing.assert_allclose(
        array(sampler.distribution(logits)).sum(-1), [0, 0, 1, 1]
    )


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_logits_of_any_dtype_become_float32(dtype):
    probabilities = array(
        ks.RandomSampler().distribution(np.array([0, 1, 60000], dtype))
    )
    assert probabilities.dtype == "float32"
    assert probabilities.tolist() == [0, 0, 1]
