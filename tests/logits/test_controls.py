import json

import keras
import numpy as np
import pytest
from keras import ops
from scipy.special import softmax

import keras_samplers as ks
from tests.logits import QUICKEST_MODE, TURNS_ON_JAX
from tests.support import A, B, C, E, array, decode, oracle, row, toys

pytestmark = TURNS_ON_JAX
SETTINGS = [
    {"repetition_penalty": 1.7},
    {"repetition_penalty": 0.5, "presence_penalty": 0.8},
    {"frequency_penalty": 0.6, "logit_bias": {0: 1.0, 3: -np.inf}},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 3, "repetition_penalty": 1.1, "frequency_penalty": -0.3},
    {"no_repeat_ngram_size": 99},
    {"banned_sequences": [[2], [0, 0], [3, 4, 0], [4] * 30], "banned_token_ids": [5]},
]
ALL_SETTINGS = {name: value for case in SETTINGS for name, value in case.items()}


def test_repetition_counts_once_and_multiplies_a_negative_score(mode):
    sampler = ks.GreedySampler(repetition_penalty=2, **mode)
    tokens = sampler.sample([[-2, -3, -5], [-2, -5, -9]], history=[[0, 0], [0, 0]])
    assert array(tokens).tolist() == [1, 0]


def test_min_new_tokens_counts_neither_prompt_nor_stop(mode):
    sampler = ks.GreedySampler(min_new_tokens=2, **mode)
    next = toys.constant(row(0.6, 0.1, 0, 0.3))
    tokens, _ = decode(sampler, next, [[A] * 5, [A]], 5, stop_token_ids=[E])
    assert tokens == [[[C, C, E]]] * 2


def test_a_banned_sequence_needs_its_whole_start(mode):
    sampler = ks.GreedySampler(banned_sequences=[[A, B, C]], **mode)
    tokens = sampler.sample([[0, 0, 1, 2, 3]] * 3, history=[[B, -1], [A, B], [-1, B]])
    assert array(tokens).tolist() == [C, B, C]
    assert array(sampler.sample([0, 0, 1, 2, 3])) == C


def test_all_but_one_token_banned(mode):
    sampler = ks.TopPSampler(banned_token_ids=[0, 1, 2, 4], **mode)
    assert array(sampler.sample([[4, 3, 2, 1, 0]] * 50)).tolist() == [3] * 50


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_distribution_equals_the_plain_rules(settings, mode):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(60, 7)).astype("float32")
    history = rng.choice([-1, 0, 3, 4], size=(60, 12))  # Padded anywhere.
    sampler = ks.RandomSampler(temperature=0.7, **settings, **mode)
    for probabilities, scores, ids in zip(
        array(sampler.distribution(logits, history)), logits, history, strict=True
    ):
        ids = ids[ids >= 0].tolist()
        expected = softmax(oracle.controlled(scores, ids, ids, **settings) / 0.7)
        np.testing.assert_allclose(probabilities, expected, atol=1e-6)


# The program for the first case serves all the others, so only that one compiles.
@pytest.mark.parametrize("settings", [ALL_SETTINGS, *SETTINGS], ids=str)
def test_in_the_loop_padding_is_never_history(settings):
    model = toys.Tables.random(20, scale=0.7)
    settings = settings | {"min_new_tokens": 4}
    prompt = np.array([[3, 4, 6, 4] + [7] * 12, [9, 3, 0, 4] + [7] * 12])
    mask = np.array([[1, 1, 1, 1] + [0] * 12, [0, 1, 0, 1] + [0] * 12], bool)
    sampler = ks.GreedySampler(**settings)
    next = toys.shared(model.next)
    result = sampler.decode(next, prompt, index=4, mask=mask, stop_token_ids=[E])
    for b in range(2):
        new = []
        unpadded = prompt[b][mask[b]].tolist()
        while len(new) < 12 and E not in new:
            scores = model.logits([*prompt[b, :4], *new])
            scores = oracle.controlled(scores, unpadded + new, new, [E], **settings)
            new.append(int(scores.argmax()))
        end = int(result.lengths[b, 0])
        assert array(result.token_ids)[b, 0, 4:end].tolist() == new


@pytest.mark.parametrize("cls", [ks.GreedySampler, ks.BeamSampler])
def test_stop_sequences_match_generated_tokens_only(cls, mode):
    sampler = cls(stop_sequences=[[3, 4], [7, 8, 9]], **mode)
    tokens, result = decode(sampler, toys.count_up(), [[2], [3], [6, 7]], 7)
    assert tokens == [[[3, 4]], [[4, 5, 6, 7, 8, 9]], [list(range(8, 15))]]
    assert array(result.finish_reasons)[:, 0].tolist() == [1, 1, 2]


def test_a_stop_sequence_waits_for_min_new_tokens():
    sampler = ks.GreedySampler(
        stop_sequences=[[1, 2]], min_new_tokens=2, **QUICKEST_MODE
    )
    assert decode(sampler, toys.count_up(3), [[0]], 9)[0] == [[[1, 2, 0, 1, 2]]]


def test_a_prompt_may_hold_ids_that_the_model_never_predicts():
    sampler = ks.GreedySampler(
        repetition_penalty=9, no_repeat_ngram_size=1, **QUICKEST_MODE
    )
    tokens, result = decode(sampler, toys.constant([3, 2, 1]), [[3], [4]], 4)
    assert tokens == [[[0, 1, 2]]] * 2
    assert (array(result.finish_reasons) == ks.FinishReason.NO_TOKEN).all()


@keras.saving.register_keras_serializable("tests")
class ForceByLength(ks.LogitsProcessor):
    """Forces the id `offset` + the number of generated tokens + the history's."""

    def __init__(self, offset):
        self.offset = offset

    def __call__(self, logits, context):
        counts = ops.cast(context.generated_mask, "int32") + ops.cast(
            context.history_mask, "int32"
        )
        target = ops.sum(counts, axis=-1, keepdims=True) + self.offset
        return ops.where(np.arange(logits.shape[-1]) == target, logits, -np.inf)

    def get_config(self):
        return {"offset": self.offset}


@pytest.mark.parametrize("cls", [ks.TopPSampler, ks.BeamSampler, ks.GroupBeamSampler])
def test_a_processor_sees_each_rows_history(cls, mode):
    sampler = cls(processors=[ForceByLength(1)], **mode)
    tokens, _ = decode(sampler, toys.constant(np.zeros(12)), [[5], [5, 5, 5]], 3)
    assert tokens == [[[2, 4, 6]], [[4, 6, 8]]]


def test_processors_are_saved_with_their_sampler():
    config = ks.serialize(ks.GreedySampler(processors=[ForceByLength(3)]))
    sampler = ks.get(json.loads(json.dumps(config)))
    assert array(sampler.sample(np.zeros(9), history=[0])) == 5


def test_a_processor_that_cannot_be_saved_or_changes_shape_is_named():
    class Shorten(ks.LogitsProcessor):
        def __init__(self, size):
            self.size = size

        def __call__(self, logits, context):
            return logits[:, : self.size]

    sampler = ks.GreedySampler(processors=[Shorten(2)])
    with pytest.raises(ValueError, match=r"Shorten must return.*\(1, 2\)"):
        sampler.sample(np.zeros(4))
    with pytest.raises(NotImplementedError, match="must define `get_config`"):
        sampler.get_config()


@pytest.mark.parametrize(
    "settings",
    [
        {"logit_bias": {16: 1}},
        {"banned_token_ids": [16]},
        {"banned_sequences": [[16, 1]]},
        {"stop_sequences": [[1, 16]]},
    ],
    ids=str,
)
@pytest.mark.parametrize("cls", [ks.GreedySampler, ks.BeamSampler])
def test_an_id_outside_the_vocabulary_is_named(cls, settings):
    with pytest.raises(
        ValueError, match=f"size, 16. Received: {next(iter(settings))}="
    ):
        decode(cls(**settings), toys.count_up(), [[2]], 2)


FIRST_AND_LAST = [
    ({"forced_first_token_id": 0}, [[0, 1], [1]]),
    ({"forced_last_token_id": 0, "min_length": 9}, [[4, 4, 0], [4, 0]]),
    ({"forced_last_token_id": 1, "min_new_tokens": 9}, [[4, 4, 1], [4, 1]]),
    ({"min_length": 3}, [[4, 4, 1], [4, 1]]),
    ({"begin_banned_token_ids": [1, 4]}, [[2, 1], [2, 1]]),
    ({"begin_banned_token_ids": [1], "forced_first_token_id": 3}, [[3, 4, 1], [4, 1]]),
]


@pytest.mark.parametrize(("settings", "expected"), FIRST_AND_LAST, ids=str)
def test_first_and_last_tokens_go_by_each_rows_own_length(settings, expected, mode):
    """The model always prefers the stop, id 1, and then id 4."""
    sampler = ks.GreedySampler(**settings, **mode)
    next = toys.constant([0, 3, 1, 0, 2])
    new_tokens, _ = decode(sampler, next, [[2], [2, 3]], [3, 2], stop_token_ids=[1])
    assert [tokens for (tokens,) in new_tokens] == expected


@pytest.mark.parametrize(("renormalize", "probability"), [(False, 0.3), (True, 0.6)])
def test_beams_may_renormalize_after_a_ban(renormalize, probability):
    sampler = ks.BeamSampler(
        2, banned_token_ids=[0], renormalize=renormalize, **QUICKEST_MODE
    )
    _, result = decode(sampler, toys.constant(np.log([0.5, 0.3, 0.2])), [[2]], 1)
    np.testing.assert_allclose(np.exp(array(result.scores)), probability, 1e-5)
