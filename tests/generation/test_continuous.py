"""A row that ends gives its place to a waiting prompt, and no result changes."""

import itertools

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.decoding.search.base import Search
from tests.support import array
from tests.support.models import (
    Letters,
    alphabet,
    family,
    generator,
    random_model,
    shared_generator,
)

slow = pytest.mark.slow
hub = pytest.mark.hub
SOMETIMES = [slow, pytest.mark.turns(3)]
RNG = np.random.default_rng(0)
PROMPTS = [RNG.integers(3, 16, n).tolist() for n in (2, 9, 1, 40, 5, 3, 17, 1, 6, 4, 2)]
LIMITS = [9, 2, 14, 5, 0, 12, 3, 15, 1, 8, 11]


def assert_as_in_one_batch(wrapper, inputs=PROMPTS, **call):
    """Three rows that are refilled give what all eleven prompts give at once."""
    seeds = list(range(len(PROMPTS)))
    call = {"max_new_tokens": LIMITS, "stop_token_ids": [2], "seed": seeds} | call
    refilled = wrapper.decode(inputs, batch_size=3, verbose=0, **call)
    at_once = wrapper.decode(inputs, batch_size=11, **call)
    for name, expected in vars(at_once).items():
        values = array(getattr(refilled, name))
        np.testing.assert_allclose(values, array(expected), atol=1e-3, err_msg=name)


SAMPLERS = [
    ks.TopPSampler(
        frequency_penalty=0.5, no_repeat_ngram_size=2, num_return_sequences=2
    ),
    ks.GroupBeamSampler(4, 2, num_return_sequences=3, repetition_penalty=1.3),
    ks.PromptLookupSampler(2, base_sampler="top_k"),
]


@pytest.mark.parametrize(
    "sampler",
    [*SAMPLERS[:2], pytest.param(SAMPLERS[2], marks=slow)],
    ids=lambda x: type(x).__name__,
)
def test_a_model_without_a_cache(sampler):
    assert_as_in_one_batch(
        shared_generator(random_model), sampler=sampler, top_log_probs=2
    )


def test_mirostat_and_dry_move_with_their_rows():
    sampler = ks.MirostatSampler(1.0, 0.5, dry_multiplier=1.0, dry_allowed_length=1)
    assert_as_in_one_batch(shared_generator(random_model), sampler=sampler)


@hub
@pytest.mark.parametrize(
    "sampler",
    [
        SAMPLERS[0],
        pytest.param(ks.BeamSampler(3), marks=slow),
        *(pytest.param(x, marks=SOMETIMES) for x in SAMPLERS[1:]),
        pytest.param(ks.ContrastiveSampler(3), marks=SOMETIMES),
        pytest.param(ks.BeamSampler(17), marks=SOMETIMES),
    ],
    ids=lambda x: type(x).__name__,
)
def test_the_fast_path(sampler):
    assert_as_in_one_batch(shared_generator("gpt2"), sampler=sampler)


@hub
@slow
@pytest.mark.turns(2)
def test_long_answers_cross_stages_both_ways():
    limits = [n * 19 for n in LIMITS]
    wrapper = generator(family("llama")[0], "top_k")
    assert_as_in_one_batch(wrapper, max_new_tokens=limits, stop_token_ids=None)


@hub
@slow
@pytest.mark.turns(2)
def test_a_draft_model_and_an_ensemble_move_along():
    model, other = family("llama")[0], family("gemma")[0]
    sampler = ks.SpeculativeSampler(3, "top_k")
    assert_as_in_one_batch(generator(model, sampler, draft_model=other))
    assert_as_in_one_batch(ks.Generator.ensemble([model, random_model(32)]))


@hub
@slow
@pytest.mark.turns(2)
def test_sources_of_different_lengths():
    from keras_hub import models

    letters = ["<s>", "<pad>", "</s>", "<mask>", "<unk>", "ab"]
    letters += "abcdefghijklmnopqrstuvwxyz"
    tokenizer = models.BartTokenizer({t: i for i, t in enumerate(letters)}, ["a b"])
    preprocessor = models.BartSeq2SeqLMPreprocessor(tokenizer, 64, 64)
    model = models.BartSeq2SeqLM(family("bart")[0].backbone, preprocessor)
    texts = [Letters().decode(ids) for ids in PROMPTS]
    assert_as_in_one_batch(generator(model, ks.BeamSampler(2)), texts)


@hub
@slow
@pytest.mark.turns(2)
def test_prompts_that_share_a_cached_beginning():
    prompts = [[7] * 18 + ids[:20] for ids in PROMPTS]
    wrapper = generator(family("gpt2")[0], "top_k")
    assert_as_in_one_batch(wrapper, prompts, cache=ks.PromptCache())


def test_each_prompt_keeps_its_settings_and_its_constraint():
    wrapper = generator(random_model(), tokenizer=Letters())
    samplers = [ks.TopKSampler(n + 1, presence_penalty=n % 2) for n in range(11)]
    constraints = [None] * 6 + [ks.Regex(f"[a-{x}]{{1,9}}") for x in "bcdef"]
    texts = [Letters().decode(ids) for ids in PROMPTS]
    call = {"sampler": samplers, "constraint": constraints, "stop_token_ids": [1]}
    assert_as_in_one_batch(wrapper, texts, **call)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_free_row_goes_on_beside_another_constraint(order):
    """XLA clamps an index that is out of range, but the plain graph raises."""
    wrapper = shared_generator(alphabet, tokenizer=Letters, jit_compile=False)
    rows = [
        (ks.Regex("[a-n]{1,30}"), "k", "klmn"),
        (ks.Choice(["b", "n"]), "a", "ab"),
        (None, "a", "abcdefghijklmn"),
    ]
    constraints, prompts, expected = map(
        list, zip(*(rows[i] for i in order), strict=True)
    )
    call = {"constraint": constraints, "max_new_tokens": 20, "verbose": 0}
    assert wrapper.generate(prompts, batch_size=2, **call) == expected


def test_a_processor_sees_each_row_as_it_would_alone():
    class RepeatsTheFirst(ks.LogitsProcessor):
        def __call__(self, logits, context):
            return keras.ops.one_hot(context.token_ids[:, 0], 16)

    wrapper = generator(
        random_model(), ks.GreedySampler(processors=[RepeatsTheFirst()])
    )
    answers = wrapper.generate(PROMPTS, max_new_tokens=LIMITS, batch_size=3, verbose=0)
    assert answers == [x + x[:1] * n for x, n in zip(PROMPTS, LIMITS, strict=True)]


def test_finished_rows_do_not_ride_along(monkeypatch):
    """The alphabet ends 14 tokens after id 2, and 2 tokens after id 14."""
    steps, advance = [], Search.advance
    monkeypatch.setattr(Search, "advance", lambda *x: steps.append(1) or advance(*x))
    prompts = [[2], [14], [14], [14]] * 4
    answers = generator(alphabet(), run_eagerly=True).generate(
        prompts, stop_token_ids=[1], batch_size=4, verbose=0
    )
    assert answers == [[*range(x, 16), 1] for (x,) in prompts]
    # The long rows start at steps 0, 2, 4 and 12. Whole batches would take 4 * 14.
    assert len(steps) == 12 + 14
