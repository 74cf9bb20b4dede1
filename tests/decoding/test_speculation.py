import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from tests.support import A, B, C, E, array, decode, log, oracle, row, toys

MODEL = toys.Tables.random(6)
DRAFT = toys.Tables(MODEL.last, MODEL.before_last, 0.5 * MODEL.position)
PROMPTS = [[2], [4, 5, 3, 2, 4], [3, 3, 2]]


def verifier(next, calls=None):
    """A `verify_next` that calls `next` for each position, and logs it in `calls`."""

    def verify(prompt, cache, index, k):
        if calls is not None:
            calls.append(int(index))
        logits = [next(prompt, cache, index + i)[0] for i in range(k + 1)]
        return ops.stack(logits, 1), cache

    return verify


VERIFY = verifier(MODEL.next)


@pytest.mark.parametrize(("batch", "samples"), [(1, 1), (8, 1), (20_000, 1), (4, 5)])
@pytest.mark.turns(2)
def test_tokens_have_the_targets_law(batch, samples, mode):
    sampler = ks.SpeculativeSampler(
        3, ks.RandomSampler(), num_return_sequences=samples, **mode
    )
    target = toys.constant(log([0.4, 0.6]))
    draft = toys.constant(log([0.7, 0.3]))
    steps = max((120 if mode.get("run_eagerly") else 3000) // batch, 6)
    _, result = decode(sampler, target, [[0]] * batch, steps, draft_next=draft, seed=0)
    oracle.assert_follows(array(result.token_ids)[..., 1:], [0.4, 0.6])


@pytest.mark.parametrize("batch", [pytest.param(2, marks=pytest.mark.slow), 6000])
def test_whole_sequences_have_the_base_samplers_law(batch):
    model = toys.Tables.random(3, seed=1)
    draft = toys.Tables.random(3, seed=2)
    settings = {"repetition_penalty": 1.5, "presence_penalty": 0.4}
    sampler = ks.SpeculativeSampler(2, ks.TopPSampler(0.9, temperature=2, **settings))
    call = {
        "index": 1,
        "max_new_tokens": 4,
        "draft_next": draft.next,
        "verify_next": verifier(model.next),
    }
    runs = [
        sampler.decode(model.next, np.ones((batch, 8), "int32"), **call, seed=seed)
        for seed in range(max(1500 // batch, 1))
    ]
    law = np.ones((3,) * 4)
    for tokens in np.ndindex(law.shape):
        for i, token in enumerate(tokens):
            past = [1, *tokens[:i]]
            scores = oracle.controlled(model.logits(past), past, past[1:], **settings)
            law[tokens] *= oracle.distribution(scores, 2, top_p=0.9)[token]
    drawn = np.concatenate([array(run.token_ids)[:, 0, 1:5] for run in runs])
    oracle.assert_follows(drawn @ [27, 9, 3, 1], law.ravel())


def test_nothing_follows_a_stop(mode):
    next = toys.by_position([row(), row(a=1), row(e=1), row(b=1), *[row(c=1)] * 6])
    sampler = ks.SpeculativeSampler(4, **mode)
    call = {"draft_next": next, "verify_next": verifier(next), "stop_token_ids": [E]}
    tokens, result = decode(sampler, next, [[C]], 8, **call)
    assert tokens == [[[A, E]]]
    assert not array(result.token_ids)[0, 0, 3:].any()


@pytest.mark.parametrize("cls", [ks.SpeculativeSampler, ks.PromptLookupSampler])
@pytest.mark.parametrize(
    "settings",
    [{}, {"frequency_penalty": 0.3, "min_new_tokens": 9, "stop_sequences": [[0, 0]]}],
)
def test_greedy_gives_the_very_result_and_keeps_longer_prompts(cls, settings, mode):
    base = ks.GreedySampler(**settings)
    _, expected = decode(base, MODEL.next, PROMPTS, [20, 14, 3], stop_token_ids=[E])
    call = {
        "draft_next": DRAFT.next,
        "verify_next": VERIFY,
        "stop_token_ids": [E],
    }
    _, result = decode(
        cls(3, base_sampler=base, **mode), MODEL.next, PROMPTS, [20, 14, 3], **call
    )
    for name, x in vars(expected).items():
        np.testing.assert_allclose(array(getattr(result, name)), array(x), atol=1e-5)


def test_prompt_lookup_draws_what_its_base_draws():
    base = ks.TopKSampler(2, temperature=0.5)
    expected, _ = decode(base, MODEL.next, PROMPTS, 30, seed=3)
    sampler = ks.PromptLookupSampler(base_sampler=base)
    tokens, _ = decode(sampler, MODEL.next, PROMPTS, 30, seed=3, verify_next=VERIFY)
    assert tokens == expected


def test_sampled_tokens_depend_on_neither_batch_nor_buffer():
    sampler = ks.SpeculativeSampler(3, "top_p")
    call = {"draft_next": DRAFT.next, "verify_next": VERIFY}
    batch, _ = decode(sampler, MODEL.next, PROMPTS, 12, seed=[1, 2, 3], **call)
    alone, _ = decode(sampler, MODEL.next, PROMPTS[:1], 12, seed=[1], **call)
    assert alone == batch[:1]


def test_a_draft_with_a_cache_sees_every_token():
    def remembering(prompt, cache, index):
        """Gives the sum of the tokens in its cache."""
        places = ops.arange(prompt.shape[1], dtype="int32")
        cache = ops.where(places == index - 1, prompt, cache)
        total = ops.sum(ops.where(places < index, cache, 0), axis=1)
        return ops.one_hot(total % 7, 7), None, cache

    def target(prompt, cache, index):
        return *remembering(prompt, prompt, index)[:2], cache

    calls = []
    sampler = ks.SpeculativeSampler(3, run_eagerly=True)
    call = {"draft_next": remembering, "draft_cache": np.zeros((1, 13), "int32")}
    decode(sampler, target, [[1]], 12, **call, verify_next=verifier(target, calls))
    assert calls == [1, 5, 9]  # Every guess was right.


def test_prompt_lookup_copies_the_longest_match():
    text = [5, A, B, C, 6, 7, B, 8, A, B, C, 6, 7, B, 8]
    next = toys.by_position(9 * np.eye(9)[text])
    calls = []
    sampler = ks.PromptLookupSampler(4, 2, run_eagerly=True)
    tokens, _ = decode(sampler, next, [text[:10]], 5, verify_next=verifier(next, calls))
    assert tokens == [[text[10:]]]
    assert calls == [10]


def test_the_seed_is_its_own_or_else_its_bases():
    def draws(seed=None, base_seed=None):
        base = ks.RandomSampler(base_seed)
        sampler = ks.PromptLookupSampler(base_sampler=base, seed=seed)
        assert len(sampler.variables) == 2
        return array(sampler.sample(np.zeros((20, 50)))).tolist()

    assert draws(base_seed=1) == draws(base_seed=1) != draws(base_seed=2)
    assert draws(seed=1) == draws(seed=1) != draws(seed=2)


class Hooked(ks.TopKSampler):
    def get_next_token(self, probabilities):
        return super().get_next_token(probabilities)


@pytest.mark.parametrize("cls", [ks.SpeculativeSampler, ks.PromptLookupSampler])
def test_bad_settings_are_named(cls):
    for name, value in [
        ("temperature", 0),
        ("banned_token_ids", [1]),
        ("min_new_tokens", 1),
    ]:
        with pytest.raises(ValueError, match=f"give `{name}` to that"):
            cls(**{name: value})
    for base in ("beam", "prompt_lookup", Hooked()):
        with pytest.raises(TypeError, match="Received: base_sampler="):
            cls(base_sampler=base)
    with pytest.raises(ValueError, match="Received: num_speculative_tokens=0"):
        cls(0)


def test_bad_calls_are_named(mode):
    sampler = ks.SpeculativeSampler(2, **mode)
    with pytest.raises(ValueError, match="needs a draft model"):
        decode(sampler, MODEL.next, [[2]], 6)
    with pytest.raises(ValueError, match="vocabulary sizes=6 and 16"):
        decode(sampler, MODEL.next, [[2]], 6, draft_next=toys.count_up())
    with pytest.raises(ValueError, match=r"`verify_next` must.*shape=\(1, 6\)"):
        decode(
            sampler,
            MODEL.next,
            [[2]],
            6,
            draft_next=DRAFT.next,
            verify_next=lambda *x: MODEL.next(*x[:3]),
        )

    def growing(prompt, cache, index):
        return MODEL.next(prompt, ops.concatenate([cache, prompt[:, :1]], 1), index)

    with pytest.raises(ValueError, match="a cache that grew"):
        decode(sampler, growing, [[2]], 6, cache=np.int32([[0]]), draft_next=DRAFT.next)


LETTERS = [None, b"a", b"b", b"c", b"d", b"cd"]


def forcing(pattern):
    processor = ks.Regex(pattern, fast_forward=True).bind(LETTERS)
    return ks.GreedySampler(processors=[processor])


def test_prompt_lookup_drafts_the_text_that_a_constraint_forces():
    calls = []
    sampler = ks.PromptLookupSampler(5, 3, forcing("abcdba"), run_eagerly=True)
    verify = verifier(MODEL.next, calls)
    new, _ = decode(sampler, MODEL.next, [[0]], 12, verify_next=verify)
    assert new == [[[1, 2, 5, 2, 1]]]
    assert calls == [1]


def test_forced_drafts_change_no_token(mode):
    base = forcing("(a|bb)cdab[a-d]{3}dcd")
    sampler = ks.PromptLookupSampler(3, 2, base, **mode)
    new, _ = decode(sampler, MODEL.next, PROMPTS, 16, verify_next=VERIFY)
    assert new == decode(base.replace(run_eagerly=True), MODEL.next, PROMPTS, 16)[0]
    assert all(tokens[-2:] == [4, 5] for (tokens,) in new)
