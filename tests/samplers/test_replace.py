"""`replace` gives a checked copy."""

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.samplers.registry import CLASSES
from tests.support import array


class Add(ks.LogitsProcessor):
    """Has an argument and no config, so it cannot be serialized."""

    def __init__(self, amounts):
        self.amounts = amounts

    def __call__(self, logits, context):
        return logits + np.float32(self.amounts)


@pytest.mark.parametrize("cls", CLASSES.values())
def test_only_the_named_settings_change(cls):
    sampler = cls(stop_sequences=[[1, 2]], run_eagerly=True)
    before, copy = sampler.get_config(), sampler.replace(stop_sequences=[[3]])
    assert type(copy) is cls
    assert copy.get_config() == before | {"stop_sequences": [[3]]}
    assert sampler.get_config() == before


@pytest.mark.parametrize(
    ("sampler", "settings", "error", "message"),
    [
        (ks.TopPSampler(), {"p": 2}, ValueError, "Received: p=2"),
        (ks.TopPSampler(), {"temperature": "hot"}, TypeError, "temperature='hot'"),
        (ks.TopPSampler(), {"top_q": 0.5}, TypeError, "arguments p, k.*top_q=0.5"),
        (ks.BeamSampler(2), {"num_return_sequences": 3}, ValueError, "at most `num"),
        (ks.PromptLookupSampler(), {"temperature": 2}, ValueError, "`base_sampler`"),
    ],
)
def test_a_bad_value_is_named(sampler, settings, error, message):
    with pytest.raises(error, match=message):
        sampler.replace(**settings)


def test_processors_are_kept_as_objects():
    copy = ks.RandomSampler(processors=[Add([0, np.log(9)])]).replace(temperature=2)
    np.testing.assert_allclose(array(copy.distribution([0, 0])), [0.25, 0.75], 1e-6)


def test_the_copy_has_seed_state_of_its_own():
    sampler = ks.PromptLookupSampler(base_sampler=ks.RandomSampler(seed=1))
    first = int(sampler.sample(np.zeros(999)))
    copy = sampler.replace(num_speculative_tokens=2)
    assert int(copy.sample(np.zeros(999))) == first
    assert int(sampler.sample(np.zeros(999))) == int(copy.sample(np.zeros(999)))


def test_a_subclass_keeps_its_own_arguments():
    class Nth(ks.Sampler):
        def __init__(self, n=0, **kwargs):
            super().__init__(**kwargs)
            self.n = n

    class Hidden(ks.Sampler):
        def __init__(self, n=0, **kwargs):
            super().__init__(**kwargs)

    copy = Nth(2).replace(temperature=0.5)
    assert (copy.n, copy.temperature, copy.replace(n=3).n) == (2, 0.5, 3)
    with pytest.raises(TypeError, match="Received: no `n`"):
        Hidden(2).replace(temperature=0.5)
