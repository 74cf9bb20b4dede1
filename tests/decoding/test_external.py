import numpy as np
import pytest

import keras_samplers as ks
from tests.support import A, B, E, array, decode, log, new_tokens, toys
from tests.support.searches import drive

MODEL = toys.Tables.random(12)
PROMPTS = [[2, 3], [4, 5, 6, 7, 8], [9]]


@pytest.mark.parametrize(
    "sampler",
    [
        ks.TopPSampler(num_return_sequences=3, presence_penalty=1.0),
        ks.MinPSampler(stop_sequences=[[4]]),
        ks.BeamSampler(3, num_return_sequences=2, no_repeat_ngram_size=2),
    ],
    ids=repr,
)
@pytest.mark.turns(2)
def test_start_equals_the_compiled_loop(sampler, mode):
    sampler = sampler.replace(**mode)
    _, expected = decode(
        sampler, MODEL.next, PROMPTS, [7, 3, 0], stop_token_ids=[E], seed=4
    )
    search = sampler.start(PROMPTS, [7, 3, 0], [E], seed=4)
    result = drive(search, MODEL.logits, PROMPTS)
    for name, x in vars(expected).items():
        np.testing.assert_allclose(array(getattr(result, name)), array(x), atol=1e-5)


def test_beam_indices_point_into_the_last_call():
    search = ks.BeamSampler(2).start([[0], [0]], 3)
    tokens, beams = search.step(log([[0.6, 0.4], [0.3, 0.7]]))
    assert (tokens.tolist(), beams.tolist()) == ([0, 1, 1, 0], [0, 0, 1, 1])
    tokens, beams = search.step(log([[0.55, 0.45], [0, 1], [0.6, 0.4], [0.5, 0.5]]))
    assert (tokens.tolist(), beams.tolist()) == ([1, 0, 0, 1], [1, 0, 2, 2])


@pytest.mark.parametrize("sampler", [ks.GreedySampler(), ks.BeamSampler(2)], ids=repr)
def test_result_works_at_any_time(sampler):
    prompts = [[A], [A, B]]
    search = sampler.start(prompts, 5)
    assert new_tokens(search.result(), prompts) == [[[]], [[]]]
    search.step(log([[0.2, 0.1, 0.7, 0], [0.2, 0.1, 0, 0.7]]))
    result = search.result()
    assert new_tokens(result, prompts) == [[[A]], [[B]]]
    assert not array(result.finish_reasons).any()
    np.testing.assert_allclose(array(result.scores), log([[0.7], [0.7]]), atol=1e-6)
    assert search.done is False


def test_the_logits_of_an_ended_row_are_ignored():
    search = ks.GreedySampler().start([[A], [A]], 2, [E])
    search.step([[0, 9, 0], [0, 0, 9]])
    search.step([[np.nan] * 3, [9, 0, 0]])
    assert new_tokens(search.result(), [[A], [A]]) == [[[E]], [[A, 0]]]


def test_a_bad_step_is_named_and_loses_nothing():
    search = ks.BeamSampler(2).start([[0]], 2)
    with pytest.raises(ValueError, match=r"\[1, vocabulary\].*shape=\(2, 3\)"):
        search.step(np.zeros((2, 3)))
    search.step(np.zeros((1, 3)))
    for shape in [(1, 3), (2, 4), (2, 1, 3)]:
        with pytest.raises(ValueError, match=r"\[2, 3\]` at this step"):
            search.step(np.zeros(shape))
    search.step(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="after the search had ended"):
        search.step(np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("sampler", "prompts", "limit", "error", "message"),
    [
        ("contrastive", [[1]], 2, TypeError, "needs hidden states"),
        ("greedy", [1, 2], 2, TypeError, "a list of lists"),
        ("greedy", "hello", 2, TypeError, "a list of lists"),
        ("greedy", ["hello"], 2, TypeError, "token ids"),
        ("greedy", [[1], []], 2, ValueError, "at least one token"),
        ("greedy", [], 2, ValueError, "one or more prompts"),
        ("greedy", [[1]], None, TypeError, "max_new_tokens=None"),
    ],
)
def test_a_bad_start_is_named(sampler, prompts, limit, error, message):
    with pytest.raises(error, match=message):
        ks.get(sampler).start(prompts, limit)
