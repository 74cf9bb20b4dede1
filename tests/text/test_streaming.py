"""`Generator.stream`."""

import numpy as np
import pytest

import keras_samplers as ks
from tests.support.models import (
    FEW_STEPS,
    Letters,
    Words,
    alphabet,
    random_model,
    shared_generator,
    storyteller,
    text_gpt2,
)


def test_text_comes_token_by_token(mode):
    model = shared_generator(alphabet, tokenizer=Letters, **mode)
    assert list(model.stream("jk")) == ["jkl", "m", "n"]
    assert list(model.stream([13], strip_prompt=True)) == [[14], [15], [1]]
    assert list(model.stream("ab", 2)) == ["ab"]


@pytest.mark.parametrize("sampler", ["top_p", "beam", "prompt_lookup"])
def test_pieces_join_to_what_generate_returns(sampler):
    model = shared_generator(random_model)
    call = {"sampler": sampler, "max_new_tokens": 40, "seed": 1}
    pieces = list(model.stream([2, 3], **call))
    assert np.concatenate(pieces).tolist() == model.generate([2, 3], **call)
    assert (len(pieces) == 1) == (sampler == "beam")


def test_each_of_several_sequences_gets_its_pieces():
    model = shared_generator(random_model, tokenizer=Letters)
    prompts = ["abc", "d", "ef"]
    sampler = ks.TopKSampler(num_return_sequences=2)
    call = {"sampler": sampler, "max_new_tokens": 5, "seed": 1, "batch_size": 2}
    joined = np.sum(np.array(list(model.stream(prompts, **call)), object), axis=0)
    assert joined.tolist() == model.generate(prompts, **call, verbose=0)


def test_no_part_of_a_stop_string_is_shown():
    model = shared_generator(storyteller, tokenizer=Words)
    pieces = model.stream("The", stop_strings="\n\nUser:")
    assert list(pieces) == ["The cat", " sat", "."]
    pieces = model.stream("The", stop_strings=" sat down", max_new_tokens=3)
    assert list(pieces) == ["The cat", " sat.\n"]
    pieces = model.stream("The", stop_strings=" sat down", max_new_tokens=2)
    assert "".join(pieces) == "The cat sat"


@pytest.mark.hub
def test_no_half_character_is_shown():
    model = shared_generator(text_gpt2, **FEW_STEPS)
    ids = model.model.preprocessor.generate_preprocess(["a日"], 5)["token_ids"][0]
    first, second, third = map(int, ids[2:])
    sampler = ks.GreedySampler(
        logit_bias={first: 300, second: 200, third: 100}, presence_penalty=1000
    )
    assert list(model.stream("a", max_new_tokens=3, sampler=sampler)) == ["a", "日"]
    call = {"max_new_tokens": 2, "sampler": sampler}
    assert "".join(model.stream("a", **call)) == model.generate("a", **call)


def test_streams_may_be_left_early_or_interleaved():
    model = shared_generator(alphabet, tokenizer=Letters)
    first = model.stream("a")
    second = model.stream("g")
    assert [next(first), next(second), next(first)] == ["ab", "gh", "c"]
    first.close()
    assert model.generate("a", 3) == "abc"
    assert "".join(second) == "ijklmn"


def test_bad_arguments_are_named_before_the_first_piece():
    model = shared_generator(alphabet)
    with pytest.raises(ValueError, match="at least one token"):
        model.stream([[]])
    with pytest.raises(TypeError, match="takes text or lists of ids"):
        model.stream({"token_ids": [[2, 0]], "padding_mask": [[1, 0]]})
