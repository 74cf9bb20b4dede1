import re

import numpy as np
import pytest

import keras_samplers as ks

BAD_VALUES = [
    (ks.GreedySampler, "temperature", -0.1),
    (ks.GreedySampler, "temperature", float("nan")),
    (ks.GreedySampler, "num_return_sequences", 0),
    (ks.GreedySampler, "jit_compile", "yes"),
    (ks.TopKSampler, "k", 0),
    (ks.TopPSampler, "p", 0),
    (ks.TopPSampler, "p", 1.5),
    (ks.TopPSampler, "k", -1),
    (ks.MinPSampler, "p", -0.1),
    (ks.RandomSampler, "top_k", 0),
    (ks.RandomSampler, "top_p", 0.0),
    (ks.RandomSampler, "min_p", 1.1),
    (ks.RandomSampler, "typical_p", 0.0),
    (ks.BeamSampler, "num_beams", 0),
    (ks.BeamSampler, "temperature", 0.0),
    (ks.BeamSampler, "num_return_sequences", 6),
    (ks.BeamSampler, "length_penalty", float("inf")),
    (ks.BeamSampler, "length_normalization", "linear"),
    (ks.BeamSampler, "early_stopping", "always"),
    (ks.BeamSampler, "batch_beams", 1),
]
BAD_TYPES = [
    (ks.TopKSampler, "k", 2.5),
    (ks.TopKSampler, "k", True),
    (ks.TopKSampler, "seed", "x"),
    (ks.TopPSampler, "p", "0.9"),
    (ks.GreedySampler, "run_eagerly", "no"),
    (ks.GreedySampler, "tempurature", 1),
    (ks.TopKSampler, "top_p", 0.5),
]


@pytest.mark.parametrize(
    ("error", "cls", "name", "value"),
    [(ValueError, *c) for c in BAD_VALUES] + [(TypeError, *c) for c in BAD_TYPES],
)
def test_a_bad_setting_is_named_by_the_constructor(error, cls, name, value):
    with pytest.raises(error, match=re.escape(f"Received: {name}={value!r}")):
        cls(**{name: value})


def test_eager_and_xla_exclude_each_other():
    with pytest.raises(ValueError, match="jit_compile=True, run_eagerly=True"):
        ks.GreedySampler(jit_compile=True, run_eagerly=True)


def test_settings_are_read_only():
    sampler = ks.TopKSampler(3)
    with pytest.raises(AttributeError, match="`k` is read-only"):
        sampler.k = 4
    assert sampler.k == 3


def test_numpy_numbers_are_stored_as_python_ones():
    config = ks.TopPSampler(np.float32(0.5), np.int64(3), np.int32(1)).get_config()
    assert [type(config[key]) for key in ("p", "k", "seed")] == [float, int, int]


def test_a_search_refuses_the_hook():
    class Hooked(ks.BeamSampler):
        def get_next_token(self, probabilities):
            return probabilities

    with pytest.raises(TypeError, match="never calls `get_next_token`"):
        Hooked()
