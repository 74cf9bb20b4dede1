"""Rules that hold for any logits, settings, prompts and mode.

Each case follows from its number. `PROPERTY_CASES=500` runs more of them. Every case
runs eagerly at every commit. Nearly each one needs programs of its own, so the cases
take turns in the compiled modes.
"""

import json
import os
import pickle

import numpy as np
import pytest
from scipy.special import log_softmax

import keras_samplers as ks
from keras_samplers.samplers.registry import CLASSES
from tests.support import array, lay_out, new_tokens, oracle
from tests.support.random_settings import (
    pick,
    random_controls,
    random_cuts,
    random_sampler,
)
from tests.support.selection import MODES
from tests.support.toys import Tables, by_last_token

COUNT = int(os.environ.get("PROPERTY_CASES", "20"))
STOP = 1

pytestmark = pytest.mark.parametrize("case", range(COUNT))


@pytest.fixture
def rng(case):
    return np.random.default_rng(case)


def random_logits(rng, shape):
    """Flat or peaked, maybe with ties, bans and NaN."""
    logits = rng.normal(size=shape) * pick(rng, 0.1, 2, 8)
    logits = pick(rng, logits, logits.round())
    logits[rng.random(shape) < pick(rng, 0, 0.1, 0.9)] = pick(rng, -np.inf, np.nan)
    return logits.astype("float32")


def random_prompts(rng, vocab_size):
    sizes = rng.integers(1, 6, pick(rng, 2, 3))
    return [rng.integers(vocab_size, size=size).tolist() for size in sizes]


def check_a_step(case, rng, mode):
    vocab_size = pick(rng, 3, 17, 257, 1024, 5003)
    cuts = random_cuts(rng, vocab_size)
    controls = random_controls(rng, vocab_size)
    logits = random_logits(rng, (3, vocab_size))
    history = rng.integers(min(vocab_size, 6), size=(3, 7))
    sampler = ks.RandomSampler(**cuts, **controls, **mode)
    probabilities = array(sampler.distribution(logits, history))
    many = (np.repeat(x, 300, axis=0) for x in (logits, history))
    draws = array(sampler.sample(*many, seed=case)).reshape(3, -1)
    for row, past in enumerate(history.tolist()):
        scores = oracle.controlled(logits[row], past, past, **controls)
        expected = oracle.distribution(scores, **cuts)
        np.testing.assert_allclose(probabilities[row], expected, atol=1e-4)
        if expected.any():
            oracle.assert_follows(draws[row], expected)
        else:
            assert (draws[row] == -1).all()


def check_beam_search(case, rng, mode):
    vocab_size = pick(rng, 5, 12, 700)
    model = Tables.random(vocab_size, case)
    prompts = random_prompts(rng, vocab_size)
    model.position[:, STOP] += np.log(vocab_size)
    sampler, _ = random_sampler(rng, "beam", vocab_size, mode)
    settings = {k: getattr(sampler, k) for k in sampler.get_config()}
    result = sampler.decode(model.next, **lay_out(prompts, 9), stop_token_ids=[STOP])
    for row, prompt in enumerate(prompts):
        expected = oracle.beam_search(
            model,
            prompt,
            9 - len(prompt),
            [STOP],
            **{name: x for name, x in settings.items() if x is not None},
        )[: sampler.num_return_sequences]
        sequences = new_tokens(result, prompts)[row]
        scores = array(result.scores)[row]
        real = len(expected)
        assert sequences[:real] == [tokens for _, tokens in expected]
        np.testing.assert_allclose(scores[:real], [x for x, _ in expected], atol=1e-3)
        assert (scores[real:] == -np.inf).all()


def check_rows(case, rng, mode):
    name = list(CLASSES)[case % len(CLASSES)]
    vocab_size = pick(rng, 9, 40)
    sampler, controls = random_sampler(rng, name, vocab_size, mode)
    model, draft = (Tables.random(vocab_size, seed) for seed in (case, case + 1))
    prompts = random_prompts(rng, vocab_size)
    seeds = rng.integers(99, size=3)
    limits = rng.integers(1, 7, size=3)

    def next(prompt, cache, index):
        logits, _, cache = model.next(prompt, cache, index)
        hidden, _, _ = by_last_token(model.last)(prompt, None, index)
        return logits, hidden, cache

    def decode(rows):
        call = lay_out([prompts[row] for row in rows], 12)
        return sampler.decode(
            next,
            **call,
            hidden_states=model.last[call["prompt"]],
            stop_token_ids=[STOP],
            max_new_tokens=limits[rows],
            seed=seeds[rows],
            draft_next=draft.next,
            top_log_probs=pick(np.random.default_rng(case), 1, 3),
        )

    together = decode(list(range(len(prompts))))
    for row, prompt in enumerate(prompts):
        for field, alone in vars(decode([row])).items():
            in_batch = array(getattr(together, field))[row]
            np.testing.assert_allclose(in_batch, array(alone)[0], atol=1e-4)
        assert (array(together.token_ids)[row, :, : len(prompt)] == prompt).all()
        for i, tokens in enumerate(new_tokens(together, prompts)[row]):
            tops = together.top_token_ids, together.top_log_probs
            ids, top = (array(x)[row, i, len(prompt) :] for x in tops)
            assert not top[len(tokens) :].any()
            assert len(tokens) <= limits[row]
            assert STOP not in tokens[:-1]
            for n, token in enumerate(tokens):
                past = [*prompt, *tokens[:n]], tokens[:n]
                scores = oracle.controlled(
                    model.logits(past[0]), *past, [STOP], **controls
                )
                assert scores[token] > -np.inf
                log_probs = log_softmax(model.logits(past[0]))
                assert ids[n].tolist() == np.argsort(-log_probs)[: len(ids[n])].tolist()
                np.testing.assert_allclose(top[n], log_probs[ids[n]], atol=1e-4)
                assert name != "greedy" or token == scores.argmax()


def test_a_step_equals_the_sorted_reference(case, rng):
    check_a_step(case, rng, MODES["eager"])


def test_beam_search_equals_the_sorted_reference(case, rng):
    check_beam_search(case, rng, MODES["eager"])


@pytest.mark.slow
def test_rows_are_independent_and_keep_prompts_and_bans(case, rng):
    check_rows(case, rng, MODES["eager"])


@pytest.mark.slow
@pytest.mark.turns(6)
@pytest.mark.parametrize("check", [check_a_step, check_beam_search, check_rows])
@pytest.mark.parametrize("mode", ["graph", "xla"], indirect=True)
def test_the_same_holds_when_compiled(check, case, rng, mode):
    check(case, rng, mode)


def test_configs_round_trip(case, rng):
    for name in CLASSES:
        sampler, _ = random_sampler(rng, name, 50, list(MODES.values())[case % 3])
        config = sampler.get_config()
        for copy in (
            ks.get(json.loads(json.dumps(ks.serialize(sampler)))),
            type(sampler).from_config(config),
            pickle.loads(pickle.dumps(sampler)),
        ):
            assert (copy.get_config(), repr(copy)) == (config, repr(sampler))
