"""`Generator.score`, and `top_log_probs`."""

import numpy as np
import pytest
from scipy.special import log_softmax

import keras_samplers as ks
from keras_samplers.models import scoring
from tests.models.test_own_cache import ByPosition, Recurrent
from tests.support import array, new_tokens
from tests.support.checkpoints import write_llama
from tests.support.models import FAMILIES, Letters, family, generator, random_model

hub, slow = pytest.mark.hub, pytest.mark.slow
PROMPTS = [[5, 9, 14], [7, 2, 3, 1, 11] * 4, [8], [3]]
ENDINGS = [[2], [4, 4, 9], [6, 1, 3, 12, 7, 0], []]


def by_whole_pass(logits_of, prompt, ending):
    ids = np.int32([prompt + ending])
    log_probs = log_softmax(array(logits_of(ids))[0], -1)
    return log_probs[np.arange(len(prompt), ids.shape[1]) - 1, ids[0, len(prompt) :]]


def assert_as_whole_pass(made, logits_of, **options):
    found = made.score(PROMPTS, ENDINGS, per_token=True, **options)
    for own, *pair in zip(found, PROMPTS, ENDINGS, strict=True):
        assert own.dtype == "float32"
        np.testing.assert_allclose(own, by_whole_pass(logits_of, *pair), atol=1e-3)


def hub_logits(model):
    return lambda ids: model({"token_ids": ids, "padding_mask": ids >= 0})


@pytest.mark.parametrize("make", [random_model, Recurrent, ByPosition])
def test_ones_own_model(make, mode):
    model = make()
    assert_as_whole_pass(generator(model, **mode), model)


def test_an_ensemble():
    made = ks.Generator.ensemble([random_model(), random_model(seed=1)], [3, 1])
    assert_as_whole_pass(made, made.model, batch_size=2)


@hub
def test_a_long_text_goes_in_pieces(monkeypatch, mode):
    monkeypatch.setattr(scoring, "_CHUNK", 5)
    monkeypatch.setattr(scoring, "_LOGITS", 4 * 32)
    model, _ = family("llama")
    assert_as_whole_pass(generator(model, **mode), hub_logits(model))


@hub
def test_keras_hubs_cache_goes_in_windows(monkeypatch):
    monkeypatch.setattr(scoring, "_LOGITS", 3 * 32 * 5)
    model, _ = family("llama")
    twin = type("Twin", (type(model),), {"call_with_cache": _passed_on})(model.backbone)
    made = generator(twin)
    assert not made._setup().models.adapters[0].is_fast
    assert_as_whole_pass(made, hub_logits(model))


def _passed_on(self, token_ids, cache, cache_update_index):
    return super(type(self), self).call_with_cache(token_ids, cache, cache_update_index)


@hub
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[slow] * (x not in ("gpt2", "t5")))
        for x in FAMILIES
        if x != "qwen3_5"
    ],
)
def test_an_answer_has_the_score_that_decode_gave(name):
    model, inputs = family(name)
    made = generator(model, "top_k", run_eagerly=True)
    result = made.decode(inputs, max_new_tokens=[4, 2], strip_prompt=True, seed=0)
    answers = [x[0] for x in new_tokens(result, [[], []])]
    assert [len(x) for x in answers] == [4, 2]
    expected = array(result.scores)[:, 0]
    np.testing.assert_allclose(made.score(inputs, answers), expected, atol=2e-3)


@hub
@slow
def test_qwen3_5_is_scored_as_by_a_whole_pass():
    """Unlike its generation, in which KerasHub reads some tokens twice."""
    model, _ = family("qwen3_5")
    made = generator(model, run_eagerly=True)
    assert_as_whole_pass(made, hub_logits(model))
    pair = PROMPTS[1][:5], ENDINGS[1]
    expected = by_whole_pass(hub_logits(model), *pair).sum()
    assert made.score(*pair) == pytest.approx(expected, abs=1e-3)


def test_the_forms_of_a_call():
    model = random_model()
    made = generator(model, tokenizer=Letters(), run_eagerly=True)
    one, other = (by_whole_pass(model, [2, 3], x).sum() for x in ([4, 5], [6]))
    assert np.shape(made.score("ab", "cd")) == ()
    for prompts, endings, expected in [
        ("ab", "cd", one),
        ("ab", ["cd", "e", ""], [one, other, 0]),
        (["ab", "ab"], "e", [other, other]),
        ([2, 3], "cd", one),
        (["ab"], [[4, 5]], [one]),
        (np.int32([[2, 3]]), np.int32([[6]]), [other]),
        ([], [], []),
    ]:
        found = made.score(prompts, endings)
        assert found.dtype == "float32"
        np.testing.assert_allclose(found, expected, atol=1e-4)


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
        generator(random_model()).score(prompts, endings)


@hub
@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_texts_are_tokenized_joined(kind, tmp_path):
    made = ks.Generator.from_preset(write_llama(tmp_path, kind))
    whole, start = made.tokenize(["the fox ran home", "the fox"])
    expected = by_whole_pass(hub_logits(made.model), start, whole[len(start) :])
    found = made.score("the fox", " ran home", per_token=True)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    with pytest.warns(UserWarning, match=r"pairs \[1\] a token spans the prompt's end"):
        made.score(["the fox", "the fox "], [" ran", "ran"])
    # After an empty prompt every token counts, and after a conversation the reply's.
    ids = [x for x in made.tokenize("the fox") if x != 1]
    assert made.score("", "the fox") == pytest.approx(made.score([1], ids))
    chat = [{"role": "user", "content": "the"}]
    assert made.score(chat, "the fox") == pytest.approx(
        made.score(made.tokenize(chat), ids)
    )
    with pytest.raises(ValueError, match=r"300 tokens\. Received: pair 0"):
        made.score("the", " fox" * 300)


def test_top_log_probs_are_the_models_own():
    model = random_model()
    made = generator(model, ks.TopKSampler(temperature=3.0, banned_token_ids=[2, 3]))
    result = made.decode(PROMPTS, max_new_tokens=3, top_log_probs=4, strip_prompt=True)
    answers = new_tokens(result, [[]] * 4)
    for row, (prompt, (tokens,)) in enumerate(zip(PROMPTS, answers, strict=True)):
        own = log_softmax(array(model(np.int32([prompt + tokens])))[0, -4:-1], -1)
        ids, top = (
            array(x)[row, 0] for x in (result.top_token_ids, result.top_log_probs)
        )
        np.testing.assert_array_equal(ids[:3], np.argsort(-own)[:, :4])
        np.testing.assert_allclose(top[:3], -np.sort(-own)[:, :4], atol=1e-4)
        assert not top[3:].any()
    plain = made.decode([1], max_new_tokens=0)
    assert plain.top_token_ids is plain.top_log_probs is None
    assert len(vars(plain)) == 5
    with pytest.raises(ValueError, match="at most the vocabulary size, 16"):
        made.decode([1], top_log_probs=17)
