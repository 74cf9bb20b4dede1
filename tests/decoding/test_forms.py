import dataclasses

import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from tests.support import E, array, decode, toys

SAMPLERS = [ks.GreedySampler, ks.TopPSampler, ks.BeamSampler]


def count_up(tokens, mask):
    return 30 * ops.one_hot(ops.cast(tokens, "int32") + 1, 16)


def as_lists(x):
    if isinstance(x, list):
        return x
    return x.to_list() if hasattr(x, "to_list") else array(x).tolist()


@pytest.mark.parametrize("cls", SAMPLERS)
def test_short_form_fills_prompts_of_any_length(cls, mode):
    filled = cls(**mode)([[2], [5, 9]], count_up, max_length=4)
    assert as_lists(filled) == [[2, 3, 4, 5], [5, 9, 10, 11]]


@pytest.mark.parametrize("cls", SAMPLERS)
def test_short_form_cuts_before_the_end_token(cls):
    filled = cls()([[2], [5, 6], [4]], count_up, max_length=5, end_token_id=5)
    assert as_lists(filled) == [[2, 3, 4], [5, 6, 7, 8, 9], [4]]


def test_short_form_keeps_one_dimension():
    sampler = ks.GreedySampler()
    assert as_lists(sampler([2, 3], count_up, 4)) == [2, 3, 4, 5]
    filled = sampler(
        prompt=[2], token_probability_fn=count_up, max_length=9, end_token_id=4
    )
    assert as_lists(filled) == [2, 3]


def test_short_form_takes_a_mask_and_probabilities():
    def probabilities(tokens, mask):
        return ops.softmax(count_up(tokens, mask))

    filled = ks.RandomSampler()(
        [[2, 0], [5, 9]], probabilities, 3, mask=[[1, 0], [1, 1]], from_logits=False
    )
    assert as_lists(filled) == [[2, 3, 4], [5, 9, 10]]


def test_short_form_shows_the_mask_of_filled_tokens():
    masks = []

    def function(tokens, mask):
        masks.append(array(mask).sum(axis=1).tolist())
        return count_up(tokens, mask)

    ks.GreedySampler(run_eagerly=True)([[2], [5, 9, 1]], function, 4)
    assert masks == [[1, 3], [2, 3], [3, 3]]


@pytest.mark.parametrize("cls", SAMPLERS)
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_keras_hub_form_starts_at_zero_and_keeps_the_dtype(cls, dtype):
    prompt = ops.convert_to_tensor(np.ones((2, 3), dtype))
    filled = cls()(next=toys.constant([0, 0, 30]), prompt=prompt)
    assert array(filled).tolist() == [[2, 2, 2]] * 2
    assert filled.dtype == prompt.dtype


@pytest.mark.parametrize("cls", SAMPLERS)
def test_a_full_buffer_comes_back_unchanged(cls):
    result = cls().decode(toys.count_up(), [[3, 4]], index=2)
    assert array(result.token_ids).tolist() == [[[3, 4]]]
    assert array(result.lengths) == 2
    assert array(result.finish_reasons) == ks.FinishReason.LENGTH


def test_a_keras_hub_model_sees_a_stop_id_after_any_end():
    result = ks.GreedySampler().decode(
        toys.count_up(),
        [[2, 0, 0, 0], [8, 0, 0, 0]],
        index=1,
        stop_token_ids=[E, 9],
        max_new_tokens=1,
        model=object(),
    )
    assert array(result.token_ids)[:, 0].tolist() == [[2, 3, E, 0], [8, 9, 0, 0]]
    assert array(result.lengths).tolist() == [[2], [2]]


def test_a_result_is_frozen():
    _, result = decode(ks.GreedySampler(), toys.count_up(), [[2]], 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.scores = None


def test_sample_keeps_the_rank_of_its_logits():
    assert array(ks.TopKSampler().sample(np.zeros(9))).shape == ()
    assert array(ks.TopKSampler().sample(np.zeros((1, 9)))).shape == (1,)
