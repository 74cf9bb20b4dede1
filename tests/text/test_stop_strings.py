"""`stop_strings=`, and the automaton that finds them."""

import itertools

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.text.stop_strings import StopAutomaton
from tests.support import array, new_tokens, oracle
from tests.support.models import (
    WORDS,
    Words,
    generator,
    pretrained,
    shared_generator,
    shared_model,
    storyteller,
    table_model,
    text_gpt2,
)


@pytest.mark.parametrize("sampler", ["greedy", "beam"])
@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [
        (" sat", "The cat", 2),
        ("\n\nUser:", "The cat sat.", 5),  # Starts inside a token, and ends inside one.
        (["there", "t s"], "The ca", 2),
        ("e cat", "The cat sat.\n\nUser: hi thereTh", 9),  # Not in the prompt.
        (["hi", "r: hi"], "The cat sat.\n\nUse", 5),
    ],
)
def test_the_text_ends_before_the_string(sampler, stop, text, tokens):
    model = shared_generator(storyteller, tokenizer=Words)
    call = {"sampler": sampler, "max_new_tokens": 12, "stop_strings": stop}
    assert model.generate("The", **call) == text
    assert model.generate("The", **call, strip_prompt=True) == text[3:]
    assert len(model.generate([1], **call)) == 1 + tokens


def test_rows_stop_on_their_own(mode):
    model = shared_generator(storyteller, tokenizer=Words, **mode)
    result = model.decode(["The", ": hi"], max_new_tokens=3, stop_strings="sa")
    assert array(result.lengths).tolist() == [[3], [4]]
    assert array(result.finish_reasons).tolist() == [[1], [2]]


def test_a_string_waits_for_min_new_tokens():
    model = shared_generator(storyteller, tokenizer=Words)
    sampler = ks.GreedySampler(min_new_tokens=3)
    text = model.generate("The", stop_strings="cat", sampler=sampler)
    assert text == "".join(WORDS) + "The "


def test_enough_beams_equal_brute_force():
    table = np.random.default_rng(0).normal(size=(8, 8)).astype("float32")
    sampler = ks.BeamSampler(64, num_return_sequences=10, length_penalty=0)
    result = generator(table_model(table), sampler, Words()).decode(
        [[1]], max_new_tokens=3, stop_strings=["t s", "\n\n", "er"]
    )
    model = type("Table", (), {"logits": lambda _, ids: table[ids[-1]]})()
    best = oracle.all_sequences(
        model,
        [1],
        3,
        lambda t: any(s in Words().decode(t) for s in ("t s", "\n\n", "er")),
    )
    assert new_tokens(result, [[1]]) == [[sequence for _, sequence in best[:10]]]


def test_the_table_finds_what_a_search_of_the_text_finds():
    pieces = [b"a", b"b", b"ab", b"aab", b"", b"bab"]
    strings = ["aabab", "bba", "abaa"]
    table = StopAutomaton(strings, pieces).transitions
    for tokens in itertools.product(range(6), repeat=4):
        state = 0
        text = ""
        for token in tokens:
            before = len(text)
            text += pieces[token].decode()
            state, hit = divmod(table[state, token], 2)
            ends = range(before + 1, len(text) + 1)
            assert hit == any(text[:end].endswith(tuple(strings)) for end in ends)


@pytest.mark.hub
def test_a_character_may_span_tokens():
    tokenizer = shared_model(text_gpt2).preprocessor.tokenizer
    ids = array(tokenizer("a日x")).tolist()
    table = np.zeros((tokenizer.vocabulary_size(),) * 2)
    table[ids[:-1], ids[1:]] = 30
    model = generator(table_model(table), tokenizer=tokenizer)
    assert model.generate("a", max_new_tokens=4, stop_strings="旦") == "a日x"
    assert model.generate("a", max_new_tokens=4, stop_strings="日") == "a"
    assert model.generate(ids[:1], stop_strings="日") == ids[:4]


@pytest.mark.hub
@pytest.mark.slow
def test_distilgpt2_stops_inside_a_word():
    text = shared_generator(pretrained).generate(
        "The capital of France is", stop_strings="ch Rep"
    )
    assert text == "The capital of France is the capital of the Fren"


@pytest.mark.parametrize(
    ("stop", "error"),
    [("", ValueError), ([3], TypeError), (3, TypeError), ("x" * 600, ValueError)],
)
def test_bad_strings_are_named(stop, error):
    with pytest.raises(error, match="Received: stop_strings="):
        shared_generator(storyteller, tokenizer=Words).generate(
            "The", stop_strings=stop
        )


def test_strings_need_a_tokenizer():
    with pytest.raises(ValueError, match="need a tokenizer"):
        shared_generator(storyteller).generate([1], stop_strings="a")
