"""Samplers that differ only in numbers share a program, which is never stale."""

import gc
import weakref

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, decode, oracle, toys
from tests.support.searches import drive

MODEL = toys.Tables.random(70)
PROMPTS = [[2, 3], [5]]
STATES = np.random.default_rng(0).normal(size=(70, 4)).astype("float32")
ON = {
    "temperature": 0.7,
    "repetition_penalty": 1.3,
    "presence_penalty": 0.2,
    "frequency_penalty": 0.1,
    "no_repeat_ngram_size": 2,
    "min_new_tokens": 2,
    "logit_bias": {4: 2.0},
    "banned_token_ids": [3, 9],
    "banned_sequences": [[4, 4]],
    "stop_sequences": [[9, 4], [7]],
}
OTHER = {
    "temperature": 1.9,
    "repetition_penalty": 0.6,
    "no_repeat_ngram_size": 1,
    "logit_bias": {5: 3.0, 6: -np.inf, 60: 1.0},
    "banned_sequences": [[5], [2, 3, 8]],
    "stop_sequences": [[60, 60]],
}
FAMILIES = {
    "random": [
        (ks.RandomSampler, {"top_k": 5, "top_p": 0.9, "min_p": 0.1, "typical_p": 0.9}),
        (ks.RandomSampler, {"top_k": 16, "top_p": 0.1, "min_p": 0, "typical_p": 1}),
        (ks.RandomSampler, {"top_k": 1, "top_p": 1, "min_p": 1, "typical_p": 0.3}),
    ],
    "top_p": [
        (ks.TopPSampler, {"p": 0.9}),
        (ks.RandomSampler, {"top_p": 0.01}),
        (ks.TopPSampler, {"p": 1.0}),
        (ks.TopPSampler, {"temperature": 0}),
    ],
    "group_beam": [
        (ks.GroupBeamSampler, {"early_stopping": "never", "length_penalty": x, **more})
        for x, more in [(1, {}), (-1, {"diversity_penalty": 0}), (0, {})]
    ],
    "contrastive": [(ks.ContrastiveSampler, {"alpha": x}) for x in (0.6, 0.1, 0)],
}


def next(prompt, cache, index):
    hidden = toys.by_last_token(STATES)(prompt, cache, index)[0]
    return MODEL.next(prompt, cache, index)[0], hidden, cache


def run(sampler):
    extras = {"hidden_states": np.ones((2, 8, 4), "float32"), "stop_token_ids": [1]}
    return decode(sampler, next, PROMPTS, 6, seed=3, **extras)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.turns(2)
def test_other_values_compile_nothing_and_give_their_own_tokens(
    family, traces, pytestconfig
):
    """Eager code has no op for a setting that is off, and no rounded sizes."""
    for (cls, settings), controls in zip(family, [ON, OTHER, {}, ON], strict=False):
        tokens, result = run(cls(**controls | settings))
        if "eager" not in pytestconfig.getoption("modes"):
            continue
        expected_tokens, expected = run(cls(**controls | settings, run_eagerly=True))
        assert tokens == expected_tokens
        np.testing.assert_allclose(array(result.scores), array(expected.scores), 1e-4)
    assert len(traces) <= 1


def test_only_the_first_use_of_a_setting_compiles(traces):
    presence, repetition = {"presence_penalty": 1}, {"repetition_penalty": 2}
    for settings in ({}, presence, repetition):
        ks.TopKSampler(**settings).sample([0.0, 1.0], [1])
    traces.clear()
    for settings in (presence | repetition, presence, {}, {"temperature": 0}):
        ks.TopKSampler(**settings).sample([0.0, 1.0], [1])
    assert not traces


def test_distribution_follows_the_oracle_through_one_program(traces):
    logits = MODEL.logits([2, 3])
    for k, p, temperature in [(64, 0.9, 1), (20, 0.3, 0.5), (3, 1, 2), (40, 0.8, 0)]:
        actual = ks.TopPSampler(p, k, temperature=temperature).distribution(logits)
        expected = oracle.distribution(logits, temperature, k, p)
        np.testing.assert_allclose(array(actual), expected, atol=1e-6)
    assert len(traces) <= 1


def test_start_and_the_short_form_share_programs(traces):
    def model(ids, mask):
        return keras.ops.one_hot(ids * 0, 3) * 2

    for bias, token in ((3.0, 1), (1.0, 0)):
        sampler = ks.GreedySampler(logit_bias={1: bias})
        assert array(sampler([2], model, 2)).tolist() == [2, token]
        result = drive(sampler.start([[2]], 1), lambda row: [2.0, 0, 0], [[2]])
        assert array(result.token_ids).tolist() == [[[2, token]]]
    assert len(traces) <= 3  # The short form, a step and a result.


def test_an_id_past_the_vocabulary_is_refused_by_a_compiled_program_too():
    run(ks.GreedySampler(banned_token_ids=[3]))
    with pytest.raises(ValueError, match=r"vocabulary size, 70.*the id 70"):
        run(ks.GreedySampler(banned_token_ids=[70]))


class Prefer(ks.LogitsProcessor):
    def __init__(self, token):
        self.token = token
        self.calls = 0

    def __call__(self, logits, context):
        self.calls += 1
        return logits + 9 * keras.ops.one_hot(self.token, logits.shape[-1])


def test_a_processor_is_shared_until_it_changes_and_is_not_kept_alive(traces):
    def use():
        processor = Prefer(1)
        for temperature in (0.1, 0.2):
            sampler = ks.TopKSampler(processors=[processor], temperature=temperature)
            assert sampler.sample(np.zeros(4)) == 1
            processor.calls = 0
        assert len(traces) <= 1
        processor.token = 2
        assert sampler.replace(temperature=0.3).sample(np.zeros(4)) == 2
        return weakref.ref(processor)

    reference = use()
    gc.collect()
    assert reference() is None


def test_a_function_whose_captured_values_changed_is_traced_again():
    table = np.float32([[9, 0, 0]])
    layer = keras.layers.Dense(3, use_bias=False)
    layer.build((1, 3))
    layer.kernel.assign(np.eye(3))

    def next(prompt, cache, index):
        return layer(keras.ops.convert_to_tensor(table)), None, cache

    def token():
        return decode(ks.GreedySampler(), next, [[0]], 1)[0][0][0][0]

    assert token() == 0
    table = np.float32([[0, 9, 0]])
    assert token() == 1
    table[0, 2] = 20
    assert token() == 2
    layer.activation = keras.ops.negative
    assert token() == 0
