import numpy as np
import pytest

import keras_samplers as ks
from tests.models.text.test_stop_strings import teller
from tests.support.models import Letters, alphabet, generator, random_model, text_gpt2


def test_text_comes_token_by_token(mode):
    made = generator(alphabet(), tokenizer=Letters(), **mode)
    assert list(made.stream("jk")) == ["jkl", "m", "n"]
    assert list(made.stream([13], strip_prompt=True)) == [[14], [15], [1]]
    assert list(made.stream("ab", 2)) == ["ab"]


@pytest.mark.parametrize("sampler", ["top_p", "beam", "prompt_lookup"])
def test_pieces_join_to_what_generate_returns(sampler):
    made, call = generator(random_model(), sampler), {"max_new_tokens": 40, "seed": 1}
    pieces = list(made.stream([2, 3], **call))
    assert np.concatenate(pieces).tolist() == made.generate([2, 3], **call)
    assert (len(pieces) == 1) == (sampler == "beam")


def test_each_of_several_sequences_gets_its_pieces():
    made = generator(random_model(), ks.TopKSampler(num_return_sequences=2), Letters())
    prompts, call = (
        ["abc", "d", "ef"],
        {"max_new_tokens": 5, "seed": 1, "batch_size": 2},
    )
    joined = np.sum(np.array(list(made.stream(prompts, **call)), object), axis=0)
    assert joined.tolist() == made.generate(prompts, **call, verbose=0)


def test_no_part_of_a_stop_string_is_shown():
    made = teller()
    assert list(made.stream("The", stop_strings="\n\nUser:")) == [
        "The cat",
        " sat",
        ".",
    ]
    pieces = made.stream("The", stop_strings=" sat down", max_new_tokens=3)
    assert list(pieces) == ["The cat", " sat.\n"]
    assert (
        "".join(made.stream("The", stop_strings=" sat down", max_new_tokens=2))
        == "The cat sat"
    )


@pytest.mark.hub
def test_no_half_character_is_shown():
    model = text_gpt2()
    ids = model.preprocessor.generate_preprocess(["a日"], 5)["token_ids"][0]
    first, second, third = map(int, ids[2:])
    sampler = ks.GreedySampler(
        logit_bias={first: 300, second: 200, third: 100}, presence_penalty=1000
    )
    made = generator(model, sampler)
    assert list(made.stream("a", max_new_tokens=3)) == ["a", "日"]
    assert "".join(made.stream("a", max_new_tokens=2)) == made.generate(
        "a", max_new_tokens=2
    )


def test_streams_may_be_left_early_or_interleaved():
    made = generator(alphabet(), tokenizer=Letters())
    first, second = made.stream("a"), made.stream("g")
    assert [next(first), next(second), next(first)] == ["ab", "gh", "c"]
    first.close()
    assert made.generate("a", 3) == "abc"
    assert "".join(second) == "ijklmn"


def test_bad_arguments_are_named_before_the_first_piece():
    with pytest.raises(ValueError, match="at least one token"):
        generator(alphabet()).stream([[]])
    with pytest.raises(TypeError, match="takes text or lists of ids"):
        generator(alphabet()).stream({"token_ids": [[2, 0]], "padding_mask": [[1, 0]]})
