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
    (ks.RandomSampler, "eta_cutoff", 1),
    (ks.BeamSampler, "num_beams", 0),
    (ks.BeamSampler, "temperature", 0.0),
    (ks.BeamSampler, "num_return_sequences", 6),
    (ks.BeamSampler, "length_penalty", float("inf")),
    (ks.BeamSampler, "length_normalization", "linear"),
    (ks.BeamSampler, "early_stopping", "always"),
    (ks.BeamSampler, "batch_beams", 1),
    (ks.GroupBeamSampler, "num_groups", 4),
    (ks.GroupBeamSampler, "diversity_penalty", -1),
    (ks.ContrastiveSampler, "alpha", 1.5),
    (ks.ContrastiveSampler, "k", 0),
    (ks.GreedySampler, "repetition_penalty", 0),
    (ks.GreedySampler, "presence_penalty", float("inf")),
    (ks.GreedySampler, "no_repeat_ngram_size", -1),
    (ks.GreedySampler, "min_new_tokens", -1),
    (ks.GreedySampler, "banned_token_ids", [-1]),
    (ks.GreedySampler, "banned_sequences", [[]]),
    (ks.GreedySampler, "logit_bias", [[1, 2], [1, 3]]),
]
BAD_TYPES = [
    (ks.TopKSampler, "k", 2.5),
    (ks.TopKSampler, "k", True),
    (ks.TopKSampler, "k", None),
    (ks.PromptLookupSampler, "base_sampler", "beam"),
    (ks.PromptLookupSampler, "base_sampler", "mirostat"),
    (ks.PromptLookupSampler, "base_sampler", "speculative"),
    (ks.TopKSampler, "seed", "x"),
    (ks.TopPSampler, "p", "0.9"),
    (ks.GreedySampler, "run_eagerly", "no"),
    (ks.GreedySampler, "tempurature", 1),
    (ks.TopKSampler, "top_p", 0.5),
    (ks.GreedySampler, "banned_token_ids", ["a"]),
    (ks.GreedySampler, "stop_sequences", [1, 2]),
    (ks.GreedySampler, "logit_bias", [1, 2]),
    (ks.GreedySampler, "processors", [abs]),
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
    banned = [[1, 2]]
    sampler = ks.GreedySampler(banned_sequences=banned)
    banned[0].append(3)
    sampler.banned_sequences[0].append(4)
    assert sampler.banned_sequences == [[1, 2]]


def test_numpy_numbers_are_stored_as_python_ones():
    config = ks.TopPSampler(np.float32(0.5), np.int64(3), np.int32(1)).get_config()
    assert [type(config[key]) for key in ("p", "k", "seed")] == [float, int, int]


def test_a_search_refuses_the_hook():
    class Hooked(ks.BeamSampler):
        def get_next_token(self, probabilities):
            return probabilities

    with pytest.raises(TypeError, match="never calls `get_next_token`"):
        Hooked()


def test_a_processor_in_the_form_of_transformers_is_refused():
    class Theirs(ks.LogitsProcessor):
        def __call__(self, input_ids, scores):
            return scores

    with pytest.raises(TypeError, match=r"called as `\(logits, context\)`"):
        ks.GreedySampler(processors=[Theirs()])


@pytest.mark.parametrize(
    ("args", "kwargs", "fault"),
    [
        (([1], abs), {}, "missing .* 'max_length'"),
        (([1], abs, 4), {"temperature": 0.5}, "unexpected .* 'temperature'"),
        ((abs, [[1, 0]]), {"top_k": 2}, "unexpected .* 'top_k'"),
        ((), {"prompt": [1]}, "missing .* 'next'"),
    ],
)
def test_a_wrong_call_is_shown_both_forms(args, kwargs, fault):
    with pytest.raises(TypeError, match=rf"max_length.*\(next, prompt.*{fault}"):
        ks.GreedySampler()(*args, **kwargs)
