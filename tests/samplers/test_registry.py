import copy
import json
import pickle

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.samplers.registry import CLASSES
from tests.support import array
from tests.support.models import alphabet, shared_model

SHARED = {
    "temperature": 0.7,
    "num_return_sequences": 2,
    "jit_compile": False,
    "repetition_penalty": 1.2,
    "presence_penalty": 0.1,
    "frequency_penalty": -0.2,
    "no_repeat_ngram_size": 3,
    "min_new_tokens": 2,
    "logit_bias": {3: 1.5, 10: -2.0},
    "banned_token_ids": [4],
    "banned_sequences": [[1, 2], [5]],
    "stop_sequences": [[6, 7]],
    "min_length": 4,
    "forced_first_token_id": 8,
    "forced_last_token_id": 9,
    "begin_banned_token_ids": [11],
    "allowed_token_ids": [2, 3, 8, 9],
    "dry_multiplier": 0.8,
    "dry_base": 1.5,
    "dry_allowed_length": 3,
    "dry_breaker_ids": [12],
}
SPECIFIC = {
    "greedy": {},
    "random": {
        "seed": 3,
        "top_n_sigma": 1.5,
        "top_k": 9,
        "top_p": 0.8,
        "min_p": 0.1,
        "typical_p": 0.7,
        "epsilon_cutoff": 0.01,
        "eta_cutoff": 0.02,
        "xtc_probability": 0.5,
        "xtc_threshold": 0.2,
    },
    "mirostat": {"tau": 3.0, "eta": 0.2, "seed": 4},
    "top_k": {"k": 7, "seed": 0},
    "top_p": {"p": 0.5, "k": 7, "seed": 2**40},
    "min_p": {"p": 0.3, "seed": -1},
    "group_beam": {
        "num_beams": 4,
        "num_groups": 2,
        "diversity_penalty": 0.5,
        "length_penalty": 2.0,
    },
    "contrastive": {"k": 3, "alpha": 0.2, "batch_beams": True},
    "speculative": {"num_speculative_tokens": 2, "seed": 1},
    "prompt_lookup": {"num_speculative_tokens": 2, "max_ngram_size": 4, "seed": 1},
    "beam": {
        "num_beams": 3,
        "return_all_beams": True,
        "length_penalty": 0.6,
        "length_normalization": "gnmt",
        "early_stopping": "never",
        "batch_beams": False,
        "renormalize": True,
    },
}


def through_json(sampler):
    return json.loads(json.dumps(ks.serialize(sampler), allow_nan=False))


def through_file(sampler, folder):
    generator = ks.Generator(shared_model(alphabet))
    generator.compile(sampler=sampler)
    generator.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras").sampler


@pytest.mark.parametrize("name", CLASSES)
def test_every_round_trip_keeps_every_setting(name, tmp_path):
    settings = SHARED | SPECIFIC[name]
    base = {}
    if "num_speculative_tokens" in settings:
        settings, base = SPECIFIC[name], {"base_sampler": ks.TopPSampler(0.5, **SHARED)}
    sampler = CLASSES[name](**settings, **base)
    assert through_json(sampler)["registered_name"] == (
        f"keras_samplers>{type(sampler).__name__}"
    )
    for restored in (
        type(sampler).from_config(sampler.get_config()),
        ks.deserialize(through_json(sampler)),
        ks.get(through_json(sampler)),
        keras.saving.deserialize_keras_object(through_json(sampler)),
        pickle.loads(pickle.dumps(sampler)),
        copy.deepcopy(sampler),
        through_file(sampler, tmp_path),
    ):
        assert type(restored) is type(sampler)
        assert restored.get_config() == sampler.get_config()
        for key, value in settings.items():
            assert getattr(restored, key) == value


def test_a_pickle_goes_on_where_the_sampler_was():
    sampler, logits = ks.RandomSampler(), np.zeros((20, 50))
    sampler.sample(logits)
    restored = pickle.loads(pickle.dumps(sampler))
    assert (array(restored.sample(logits)) == array(sampler.sample(logits))).all()


@pytest.mark.parametrize(
    "identifier", ["top_p", "TOP-P", "topp", "TopP", "TopPSampler", ks.TopPSampler]
)
def test_get_takes_any_spelling(identifier):
    assert type(ks.get(identifier)) is ks.TopPSampler


def test_get_passes_instances_and_none():
    sampler = ks.GreedySampler()
    assert ks.get(sampler) is sampler
    assert ks.get(None) is None


@pytest.mark.parametrize("identifier", ["nucleus", {"class_name": "nucleus"}])
def test_an_unknown_name_lists_the_known_ones(identifier):
    with pytest.raises(ValueError, match=r"greedy, random, top_k.*'nucleus'"):
        ks.get(identifier)


@pytest.mark.parametrize("identifier", [3, dict, ["greedy"]])
def test_get_refuses_other_things(identifier):
    with pytest.raises(TypeError, match="Received: identifier="):
        ks.get(identifier)


class Lucky(ks.Sampler):
    def __init__(self, seed=None, **kwargs):
        super().__init__(**kwargs)
        self.seed = seed
        self.generator = keras.random.SeedGenerator(seed)

    def get_next_token(self, probabilities):
        logits = keras.ops.log(probabilities)
        return keras.random.categorical(logits, 1, seed=self.generator)[:, 0]

    def get_config(self):
        return super().get_config() | {"seed": self.seed}


def test_a_subclass_round_trips_and_shows_its_seed_state():
    config = through_json(Lucky(5, temperature=0.5))
    with pytest.raises(ValueError, match="must be registered"):
        ks.deserialize(config)
    sampler = ks.deserialize(config, custom_objects={"Lucky": Lucky})
    assert (sampler.seed, sampler.temperature) == (5, 0.5)
    assert [id(v) for v in sampler.variables] == [id(sampler.generator.state)]
    first, second = (array(sampler.sample(np.zeros((20, 9)))) for _ in range(2))
    assert (first != second).any()


@pytest.mark.hub
def test_keras_hub_configs_keep_their_meaning():
    from keras_hub import samplers

    top_p = ks.get(samplers.serialize(samplers.TopPSampler(temperature=0.5, seed=2)))
    assert (type(top_p), top_p.p, top_p.temperature, top_p.seed) == (
        ks.TopPSampler,
        0.1,
        0.5,
        2,
    )
    beam = ks.get(samplers.BeamSampler(num_beams=3))
    assert (type(beam), beam.num_beams, beam.length_penalty) == (ks.BeamSampler, 3, 0)
    theirs = samplers.SpeculativeSampler(3, samplers.TopKSampler(4), temperature=0.5)
    base = ks.get(samplers.serialize(theirs)).base_sampler
    assert (type(base), base.k, base.temperature) == (ks.TopKSampler, 4, 0.5)
    for name in ("greedy", "random", "top_k", "contrastive"):
        assert type(ks.get(samplers.serialize(samplers.get(name)))) is CLASSES[name]
