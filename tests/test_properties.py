"""Rules that hold for any logits, settings, prompts and mode.

Each case follows from its number. `PROPERTY_CASES=500` runs more of them.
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
from tests.support.toys import Tables, by_last_token

COUNT = int(os.environ.get("PROPERTY_CASES", "9"))
MODES = [{"run_eagerly": True}, {"jit_compile": False}, {"jit_compile": True}]
STOP = 1

pytestmark = pytest.mark.parametrize("case", range(COUNT))


@pytest.fixture
def rng(case):
    return np.random.default_rng(case)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def some(rng, **options):
    """Each keyword half of the time."""
    return {name: x for name, x in options.items() if rng.random() < 0.5}


def random_controls(rng, vocab_size):
    def ids(count):
        return rng.choice(vocab_size, count, replace=False).tolist()

    return some(
        rng,
        repetition_penalty=rng.uniform(0.5, 2),
        presence_penalty=rng.normal(),
        frequency_penalty=rng.normal(),
        no_repeat_ngram_size=pick(rng, 1, 2, 3),
        min_new_tokens=pick(rng, 1, 3),
        logit_bias=dict(zip(ids(2), rng.normal(size=2).tolist(), strict=True)),
        banned_token_ids=ids(2),
        banned_sequences=[ids(2), ids(3)],
        allowed_token_ids=ids(vocab_size - vocab_size // 4),
        dry_multiplier=rng.uniform(0.2, 3),
        dry_base=rng.uniform(1, 2),
        dry_allowed_length=pick(rng, 1, 1, 3),
        dry_breaker_ids=ids(1),
    )


def random_cuts(rng, vocab_size):
    return some(
        rng,
        temperature=pick(rng, 0.0, 0.3, 0.8, 2.5),
        top_k=int(rng.integers(1, vocab_size + 3) ** rng.uniform(0.5, 1)),
        top_p=rng.uniform(0.05, 0.99),
        min_p=rng.uniform(0, 0.3),
        typical_p=rng.uniform(0.2, 0.99),
        top_n_sigma=rng.uniform(0.5, 3),
        epsilon_cutoff=rng.uniform(0, 2) / vocab_size,
        eta_cutoff=rng.uniform(0, 0.1),
        xtc_probability=pick(rng, rng.random(), 1.0),
        xtc_threshold=rng.uniform(0.01, 0.2),
    )


def random_logits(rng, shape):
    """Flat or peaked, maybe with ties, bans and NaN."""
    logits = rng.normal(size=shape) * pick(rng, 0.1, 2, 8)
    logits = pick(rng, logits, logits.round())
    logits[rng.random(shape) < pick(rng, 0, 0.1, 0.9)] = pick(rng, -np.inf, np.nan)
    return logits.astype("float32")


def random_sampler(rng, name, vocab_size, mode):
    """And the shared keywords that it was given."""
    controls = random_controls(rng, vocab_size)
    drawn = {"seed": int(rng.integers(99)), "temperature": rng.uniform(0.5, 2)}
    beams = {
        "length_penalty": pick(rng, -0.5, 0.0, 1.0, 2.0),
        "early_stopping": pick(rng, True, False, "never"),
        "temperature": pick(rng, 0.7, 1.0),
        "num_return_sequences": pick(rng, 1, 2),
    }
    base = ks.RandomSampler(**random_cuts(rng, vocab_size), **controls)
    own = {
        "greedy": {},
        "random": random_cuts(rng, vocab_size),
        "top_k": drawn | {"k": pick(rng, 2, 5, 99)},
        "top_p": drawn | {"p": rng.uniform(0.1, 1), "num_return_sequences": 2},
        "min_p": drawn | {"p": rng.uniform(0, 0.5)},
        "mirostat": drawn | {"tau": rng.uniform(0.5, 4), "eta": rng.random()},
        "beam": beams | {"num_beams": pick(rng, 2, 3, 5)},
        "group_beam": beams | {"num_beams": 4, "num_groups": 2},
        "contrastive": {"k": pick(rng, 2, 4), "alpha": rng.random()},
    }.get(name)
    if own is None:
        return CLASSES[name](pick(rng, 1, 3), base_sampler=base, **mode), controls
    return CLASSES[name](**own, **controls, **mode), controls


def random_prompts(rng, vocab_size):
    sizes = rng.integers(1, 6, pick(rng, 2, 3))
    return [rng.integers(vocab_size, size=size).tolist() for size in sizes]


def test_a_step_equals_the_sorted_reference(case, rng):
    vocab_size = pick(rng, 3, 17, 257, 1024, 5003)
    cuts, controls = random_cuts(rng, vocab_size), random_controls(rng, vocab_size)
    logits = random_logits(rng, (3, vocab_size))
    history = rng.integers(min(vocab_size, 6), size=(3, 7))
    sampler = ks.RandomSampler(**cuts, **controls, **MODES[case % 3])
    found = array(sampler.distribution(logits, history))
    many = (np.repeat(x, 300, axis=0) for x in (logits, history))
    draws = array(sampler.sample(*many, seed=case)).reshape(3, -1)
    for row, past in enumerate(history.tolist()):
        scores = oracle.controlled(logits[row], past, past, **controls)
        expected = oracle.distribution(scores, **cuts)
        np.testing.assert_allclose(found[row], expected, atol=1e-4)
        if expected.any():
            oracle.assert_follows(draws[row], expected)
        else:
            assert (draws[row] == -1).all()


def test_beam_search_equals_the_sorted_reference(case, rng):
    vocab_size = pick(rng, 5, 12, 700)
    model, prompts = Tables.random(vocab_size, case), random_prompts(rng, vocab_size)
    model.position[:, STOP] += np.log(vocab_size)
    sampler, _ = random_sampler(rng, "beam", vocab_size, MODES[case % 3])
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
        found = new_tokens(result, prompts)[row]
        scores, real = array(result.scores)[row], len(expected)
        assert found[:real] == [tokens for _, tokens in expected]
        np.testing.assert_allclose(scores[:real], [x for x, _ in expected], atol=1e-3)
        assert (scores[real:] == -np.inf).all()


def test_rows_are_independent_and_keep_prompts_and_bans(case, rng):
    name, vocab_size = list(CLASSES)[case % len(CLASSES)], pick(rng, 9, 40)
    sampler, controls = random_sampler(rng, name, vocab_size, MODES[case % 3])
    model, draft = (Tables.random(vocab_size, seed) for seed in (case, case + 1))
    prompts = random_prompts(rng, vocab_size)
    seeds, limits = rng.integers(99, size=3), rng.integers(1, 7, size=3)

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
            found = array(getattr(together, field))[row]
            np.testing.assert_allclose(found, array(alone)[0], atol=1e-4)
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
                own = log_softmax(model.logits(past[0]))
                assert ids[n].tolist() == np.argsort(-own)[: len(ids[n])].tolist()
                np.testing.assert_allclose(top[n], own[ids[n]], atol=1e-4)
                assert name != "greedy" or token == scores.argmax()


def test_configs_round_trip(case, rng):
    for name in CLASSES:
        sampler, _ = random_sampler(rng, name, 50, MODES[case % 3])
        config = sampler.get_config()
        for copy in (
            ks.get(json.loads(json.dumps(ks.serialize(sampler)))),
            type(sampler).from_config(config),
            pickle.loads(pickle.dumps(sampler)),
        ):
            assert (copy.get_config(), repr(copy)) == (config, repr(sampler))
