"""`Generator.score`, and `top_log_probs`."""

import numpy as np
import pytest
from scipy.special import log_softmax

import keras_samplers as ks
from keras_samplers.generation import scoring
from tests.models.test_own_cache import ByPosition, Recurrent
from tests.support import array, new_tokens
from tests.support.models import (
    FAMILIES,
    Letters,
    family,
    generator,
    llama_checkpoint,
    random_model,
    shared_generator,
)

PROMPTS = [[5, 9, 14], [7, 2, 3, 1, 11] * 4, [8], [3]]
ENDINGS = [[2], [4, 4, 9], [6, 1, 3, 12, 7, 0], []]


def by_whole_pass(logits_of, prompt, ending):
    if not ending:
        return np.zeros(0)
    ids = np.int32([prompt + ending])
    log_probs = log_softmax(array(logits_of(ids))[0], -1)
    return log_probs[np.arange(len(prompt), ids.shape[1]) - 1, ids[0, len(prompt) :]]


def assert_as_whole_pass(scorer, logits_of, **options):
    rows = scorer.score(PROMPTS, ENDINGS, per_token=True, **options)
    for row, *pair in zip(rows, PROMPTS, ENDINGS, strict=True):
        assert row.dtype == "float32"
        np.testing.assert_allclose(row, by_whole_pass(logits_of, *pair), atol=1e-3)


def hub_logits(model):
    return lambda ids: model({"token_ids": ids, "padding_mask": ids >= 0})


@pytest.mark.parametrize("make", [random_model, Recurrent, ByPosition])
def test_ones_own_model(make, mode):
    model = make()
    assert_as_whole_pass(generator(model, **mode), model)


def test_an_ensemble():
    scorer = ks.Generator.ensemble([random_model(), random_model(seed=1)], [3, 1])
    assert_as_whole_pass(scorer, scorer.model, batch_size=2)


@pytest.mark.hub
def test_a_long_text_goes_in_pieces(monkeypatch, mode):
    monkeypatch.setattr(scoring, "_ATTENTION_CHUNK", 5)
    monkeypatch.setattr(scoring, "_MAX_LOGITS", 4 * 32)
    model, _ = family("llama")
    assert_as_whole_pass(generator(model, **mode), hub_logits(model))


@pytest.mark.hub
def test_keras_hubs_cache_goes_in_windows(monkeypatch):
    monkeypatch.setattr(scoring, "_MAX_LOGITS", 3 * 32 * 5)
    model, _ = family("llama")
    twin = type("Twin", (type(model),), {"call_with_cache": _passed_on})(model.backbone)
    scorer = generator(twin)
    assert not scorer._pipeline().models.adapters[0].is_fast
    assert_as_whole_pass(scorer, hub_logits(model))


def _passed_on(self, token_ids, cache, cache_update_index):
    return super(type(self), self).call_with_cache(token_ids, cache, cache_update_index)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x not in ("gpt2", "t5")))
        for x in FAMILIES
        if x != "qwen3_5"
    ],
)
def test_an_answer_has_the_score_that_decode_gave(name):
    model, inputs = family(name)
    scorer = generator(model, "top_k", run_eagerly=True)
    result = scorer.decode(inputs, max_new_tokens=[4, 2], strip_prompt=True, seed=0)
    answers = [x[0] for x in new_tokens(result, [[], []])]
    assert [len(x) for x in answers] == [4, 2]
    expected = array(result.scores)[:, 0]
    np.testing.assert_allclose(scorer.score(inputs, answers), expected, atol=2e-3)


@pytest.mark.hub
@pytest.mark.slow
def test_qwen3_5_is_scored_as_by_a_whole_pass():
    """Unlike its generation, in which KerasHub reads some tokens twice."""
    model, _ = family("qwen3_5")
    scorer = generator(model, run_eagerly=True)
    assert_as_whole_pass(scorer, hub_logits(model))
    pair = PROMPTS[1][:5], ENDINGS[1]
    expected = by_whole_pass(hub_logits(model), *pair).sum()
    assert scorer.score(*pair) == pytest.approx(expected, abs=1e-3)


def test_the_forms_of_a_call():
    model = random_model()
    scorer = generator(model, tokenizer=Letters(), run_eagerly=True)
    one, other = (by_whole_pass(model, [2, 3], x).sum() for x in ([4, 5], [6]))
    assert np.shape(scorer.score("ab", "cd")) == ()
    for prompts, endings, expected in [
        ("ab", "cd", one),
        ("ab", ["cd", "e", ""], [one, other, 0]),
        (["ab", "ab"], "e", [other, other]),
        ([2, 3], "cd", one),
        (["ab"], [[4, 5]], [one]),
        (np.int32([[2, 3]]), np.int32([[6]]), [other]),
        ([], [], []),
    ]:
        scores = scorer.score(prompts, endings)
        assert scores.dtype == "float32"
        np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("prompts", "endings", "message"),
    [
        ([[1], [2]], [[1], [2], [3]], "3 continuations for 2 prompts"),
        ([1], [16], "id=16 in pair 0"),
        ([1], "a", "`continuations` must be token ids"),
        ([1], [1.5], "`continuations` must be a text, token ids"),
        ([[]], [[1]], "prompt 0 is empty"),
    ],
)
def test_a_bad_call_is_refused(prompts, endings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        shared_generator(random_model).score(prompts, endings)


@pytest.mark.hub
@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_texts_are_tokenized_joined(kind):
    scorer = shared_generator(llama_checkpoint, kind)
    whole, start = scorer.tokenize(["the fox ran home", "the fox"])
    expected = by_whole_pass(hub_logits(scorer.model), start, whole[len(start) :])
    scores = scorer.score("the fox", " ran home", per_token=True)
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    moved = scorer.score("the fox ", "ran home", per_token=True)
    np.testing.assert_allclose(moved, expected, atol=1e-3)
    with pytest.warns(UserWarning, match=r"pairs \[1\] a token spans") as caught:
        assert all(scorer.score(["the fox", "the fo"], [" ran", "x"]) < 0)
    assert caught[0].filename == __file__
    # After an empty prompt every token counts, and after a conversation the reply's.
    ids = [x for x in scorer.tokenize("the fox") if x != 1]
    assert scorer.score("", "the fox") == pytest.approx(scorer.score([1], ids))
    chat = [{"role": "user", "content": "the"}]
    prompt = scorer.tokenize(chat)
    answered = scorer.tokenize(
        [*chat, {"role": "assistant", "content": "the fox"}],
        continue_final_message=False,
    )
    reply = answered[len(prompt) : answered.index(4, len(prompt))]
    assert scorer.score(chat, "the fox") == pytest.approx(scorer.score(prompt, reply))
    with pytest.raises(ValueError, match=r"300 tokens\. Received: pair 0"):
        scorer.score("the", " fox" * 300)


def test_top_log_probs_are_the_models_unprocessed_ones():
    model = random_model()
    scorer = generator(model, ks.TopKSampler(temperature=3.0, banned_token_ids=[2, 3]))
    result = scorer.decode(
        PROMPTS, max_new_tokens=3, top_log_probs=4, strip_prompt=True
    )
    answers = new_tokens(result, [[]] * 4)
    for row, (prompt, (tokens,)) in enumerate(zip(PROMPTS, answers, strict=True)):
        expected = log_softmax(array(model(np.int32([prompt + tokens])))[0, -4:-1], -1)
        ids, top = (
            array(x)[row, 0] for x in (result.top_token_ids, result.top_log_probs)
        )
        np.testing.assert_array_equal(ids[:3], np.argsort(-expected)[:, :4])
        np.testing.assert_allclose(top[:3], -np.sort(-expected)[:, :4], atol=1e-4)
        assert not top[3:].any()
    plain = scorer.decode([1], max_new_tokens=0)
    assert plain.top_token_ids is plain.top_log_probs is None
    assert len(vars(plain)) == 5
    with pytest.raises(ValueError, match="at most the vocabulary size, 16"):
        scorer.decode([1], top_log_probs=17)
