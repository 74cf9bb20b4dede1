"""`details=True` gives an `Answer` for each sequence, whole or in pieces."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
from scipy.special import log_softmax

import keras_samplers as ks
from tests.support import array
from tests.support.answers import joined
from tests.support.checkpoints import saying, write_llama
from tests.support.models import (
    LETTERS,
    Letters,
    alphabet,
    family,
    shared_generator,
    table_model,
)

STOP, LENGTH, NO_TOKEN = ks.FinishReason
LOGITS = 2 * np.random.default_rng(3).normal(size=(16, 16))


def chain():
    return table_model(LOGITS)


def log_probs_after(last_prompt_token, token_ids):
    previous = [last_prompt_token, *token_ids[:-1]]
    return log_softmax(LOGITS, axis=-1)[previous, token_ids].tolist()


@pytest.fixture
def letters():
    return shared_generator(alphabet, tokenizer=Letters, run_eagerly=True)


@pytest.fixture
def markov():
    return shared_generator(chain, tokenizer=Letters, run_eagerly=True)


def test_an_answer_is_frozen_and_of_plain_values(letters):
    answer = letters.generate("kl", details=True)
    zero = pytest.approx(0, abs=1e-6)
    assert answer == ks.Answer("mn", [14, 15, 1], [zero] * 3, zero, STOP, 2)
    assert answer.finish_reason is STOP
    assert json.loads(json.dumps(dataclasses.asdict(answer)))["token_ids"] == [
        14,
        15,
        1,
    ]
    assert pickle.loads(pickle.dumps(answer)) == answer
    with pytest.raises(dataclasses.FrozenInstanceError):
        answer.text = "other"


@pytest.mark.parametrize("strip_prompt", [False, True])
@pytest.mark.parametrize("prompt", ["ab", [2, 3]], ids=["text", "ids"])
def test_the_text_is_what_was_generated_up_to_a_stop_string(
    letters, prompt, strip_prompt
):
    call = {"stop_strings": "ef", "strip_prompt": strip_prompt, "details": True}
    answer = letters.generate(prompt, **call)
    assert (answer.text, answer.token_ids) == ("cd", [4, 5, 6, 7])
    pieces = list(letters.stream(prompt, **call))
    assert [x.text for x in pieces] == ["c", "d", "", ""]
    assert [x.finish_reason for x in pieces] == [None, None, None, STOP]
    assert joined(pieces) == answer


def test_without_a_tokenizer_there_is_no_text():
    generator = shared_generator(alphabet, run_eagerly=True)
    answer = generator.generate([2], max_new_tokens=2, details=True)
    assert (answer.text, answer.token_ids, answer.finish_reason) == (
        None,
        [3, 4],
        LENGTH,
    )
    assert joined(generator.stream([2], max_new_tokens=2, details=True)) == answer


@pytest.mark.parametrize(
    "sampler",
    [
        ks.TopKSampler(4, temperature=0.5, num_return_sequences=2),
        ks.BeamSampler(3, num_return_sequences=2, length_penalty=2.0),
        ks.PromptLookupSampler(2, base_sampler="top_k", num_return_sequences=2),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_each_sequence_has_its_tokens_and_log_probabilities(markov, sampler):
    prompts = ["abab", "c", "ef"]
    call = {"sampler": sampler, "max_new_tokens": [5, 1, 3], "seed": 1, "batch_size": 2}
    call |= {"strip_prompt": True, "verbose": False}
    answers = markov.generate(prompts, details=True, **call)
    result = markov.decode(prompts, **call)
    items = list(markov.stream(prompts, details=True, **call))
    assert [[x.text for x in row] for row in answers] == markov.generate(
        prompts, **call
    )
    for i, n in np.ndindex(3, 2):
        answer = answers[i][n]
        length = array(result.lengths)[i, n]
        assert answer.token_ids == array(result.token_ids)[i, n, :length].tolist()
        assert answer.score == array(result.scores)[i, n]
        assert answer.finish_reason == array(result.finish_reasons)[i, n]
        assert answer.prompt_length == len(prompts[i])
        expected = log_probs_after(LETTERS.index(prompts[i][-1]), answer.token_ids)
        assert answer.token_log_probs == pytest.approx(expected, abs=1e-5)
        assert joined(item[i][n] for item in items) == answer


def test_a_compiled_stream_gives_each_token_its_log_probability(mode):
    generator = shared_generator(chain, **mode)
    pieces = list(generator.stream([2], max_new_tokens=9, details=True))
    assert [len(x.token_ids) for x in pieces] == [1] * 9
    expected = log_probs_after(2, joined(pieces).token_ids)
    assert [x.score for x in pieces] == pytest.approx(expected, abs=1e-5)


def test_an_answer_tells_of_an_early_end_in_place_of_a_warning(letters):
    cut = letters.generate("a", 3, constraint=ks.Regex("b{5}"), details=True)
    assert (cut.text, cut.finish_reason) == ("bb", LENGTH)
    nothing = ks.GreedySampler(allowed_token_ids=[2], banned_sequences=[[2, 2]])
    assert (
        letters.generate("a", sampler=nothing, details=True).finish_reason is NO_TOKEN
    )


def test_an_input_dict_gives_an_answer_for_each_row(letters):
    inputs = {"token_ids": [[2, 3, 0, 0], [0, 9, 0, 0]]}
    inputs["padding_mask"] = [[1, 1, 0, 0], [0, 1, 0, 0]]
    answers = letters.generate(inputs, details=True)
    assert [(x.text, x.prompt_length) for x in answers] == [("cd", 2), ("ij", 1)]


def test_no_new_tokens_give_an_empty_answer(letters):
    call = {"max_new_tokens": 0, "details": True}
    assert letters.generate("a", **call) == ks.Answer("", [], [], 0, LENGTH, 1)
    assert list(letters.stream("a", **call)) == [ks.Answer("", [], [], 0, LENGTH, 1)]


def test_no_prompts_give_no_answers_and_a_bad_flag_is_named(letters):
    assert letters.generate([], details=True) == []
    assert list(letters.stream([], details=True)) == []
    with pytest.raises(TypeError, match="details='yes'"):
        letters.generate("a", details="yes")


@pytest.mark.hub
def test_a_reply_comes_with_its_message(tmp_path):
    generator = ks.Generator.from_preset(write_llama(tmp_path))
    chat = [{"role": "user", "content": "is it the fox ?"}]
    call = saying(generator.tokenize("ran é")) | {"details": True}
    answer = generator.generate(chat, **call)
    assert answer.message == {"role": "assistant", "content": "ran é"}
    assert answer.prompt_length == len(generator.tokenize(chat))
    assert joined(generator.stream(chat, **call)) == answer
    assert generator.generate("the fox", **call).message is None


@pytest.mark.hub
def test_the_prompt_of_a_seq2seq_model_is_its_source():
    inputs = family("bart")[1]
    generator = shared_generator("bart", run_eagerly=True)
    answers = generator.generate(inputs, max_new_tokens=1, details=True)
    sources = np.count_nonzero(inputs["encoder_padding_mask"], axis=1)
    assert [answer.prompt_length for answer in answers] == sources.tolist()
