import keras
import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from tests.support import A, B, C, E, array, decode, lay_out, oracle, row, toys
from tests.support.selection import MODES

MODEL = toys.Tables.random(12)
PROMPTS = [[2, 3], [4, 5, 6, 7, 8], [9, 2, 2]]
RANDOM = [ks.RandomSampler, ks.TopKSampler, ks.TopPSampler, ks.MinPSampler]


def test_greedy_result_equals_a_python_loop(mode):
    cache = MODEL.cache(PROMPTS)
    sampler = ks.GreedySampler(**mode)
    tokens, result = decode(
        sampler, MODEL.cached_next, PROMPTS, [9, 4, 0], cache=cache, stop_token_ids=[E]
    )
    for b, (prompt, steps) in enumerate(zip(PROMPTS, [9, 4, 0], strict=True)):
        expected = oracle.greedy(MODEL, prompt, steps, [E])
        assert tokens[b] == [expected]
        rest = [0] * (14 - len(prompt) - len(expected))
        assert array(result.token_ids)[b, 0].tolist() == prompt + expected + rest
        log_probs = oracle.log_probs(MODEL, prompt, expected)
        np.testing.assert_allclose(
            array(result.token_log_probs)[b, 0],
            [0] * len(prompt) + log_probs + rest,
            atol=1e-5,
        )
        assert array(result.scores)[b, 0] == pytest.approx(sum(log_probs), abs=1e-4)
        reason = ks.FinishReason.STOP if E in expected else ks.FinishReason.LENGTH
        assert array(result.finish_reasons)[b, 0] == reason


def test_log_probs_are_the_models_own_whatever_the_settings():
    sampler = ks.TopKSampler(3, temperature=0.3)
    tokens, result = decode(sampler, MODEL.next, PROMPTS[:1], 6)
    expected = oracle.log_probs(MODEL, PROMPTS[0], tokens[0][0])
    np.testing.assert_allclose(
        array(result.token_log_probs)[0, 0, 2:], expected, atol=1e-5
    )


def test_whole_sequences_follow_the_models_law():
    model = toys.Tables.random(3)
    sampler = ks.RandomSampler(num_return_sequences=6000)
    (tokens,), _ = decode(sampler, model.next, [[1, 2]], 3, seed=0)
    law = np.zeros(27)
    for score, sequence in oracle.all_sequences(model, [1, 2], 3, lambda _: False):
        law[np.dot(sequence, [9, 3, 1])] = np.exp(score)
    oracle.assert_follows(np.dot(tokens, [9, 3, 1]), law)


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("cls", [ks.GreedySampler, ks.TopPSampler])
def test_a_row_with_no_token_ends_alone(cls, bad, mode):
    next = toys.constant([[bad] * 5, row(c=1)])
    tokens, result = decode(cls(**mode), next, [[A], [A]], 3)
    assert tokens == [[[]], [[C, C, C]]]
    assert array(result.token_ids)[0, 0].tolist() == [A, 0, 0, 0]
    assert array(result.finish_reasons).tolist() == [[3], [2]]
    assert array(result.scores).tolist() == [[0], [0]]


def test_a_stop_id_in_the_prompt_stops_nothing(mode):
    prompts = [[E], [A, E, B], [A, B, E]]
    next = toys.constant(row(c=1))
    tokens, _ = decode(ks.GreedySampler(**mode), next, prompts, 2, stop_token_ids=[E])
    assert tokens == [[[C, C]]] * 3


def test_kept_tokens_stay_and_an_ended_row_keeps_its_buffer(mode):
    prompt = np.array([[2, 9, 7, 9, 9, 9], [4, 9, 9, 9, 9, 9]])
    mask = np.array([[1, 0, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]], bool)
    sampler = ks.GreedySampler(**mode)
    filled = sampler(toys.count_up(), prompt, index=1, mask=mask, stop_token_ids=[6, 7])
    assert array(filled).tolist() == [[2, 3, 7, 8, 9, 10], [4, 5, 6, 9, 9, 9]]


@pytest.mark.parametrize("cls", RANDOM)
@pytest.mark.turns(2)
def test_one_seed_gives_the_same_tokens_in_every_mode(cls):
    next = toys.constant(np.zeros(8))
    eager, graph, xla = (
        decode(cls(seed=7, **flags), next, [[A], [A]], 12)[0]
        for flags in MODES.values()
    )
    assert eager == graph == xla
    assert len(set(eager[0][0])) > 3


def test_equal_rows_draw_differently(mode):
    next = toys.constant([0, 0] + [-np.inf] * 6)
    ((first,), (second,)), _ = decode(
        ks.RandomSampler(**mode), next, [[0], [0]], 12, seed=1
    )
    assert set(first) == set(second) == {0, 1}
    assert first != second


@pytest.mark.parametrize("cls", RANDOM)
@pytest.mark.turns(2)
def test_with_its_own_seed_a_row_is_the_same_alone(cls):
    sampler = cls(num_return_sequences=2)
    seeds = [5, -1, 2**40]
    batch, _ = decode(sampler, MODEL.next, PROMPTS, 8, seed=seeds, stop_token_ids=[E])
    assert any(first != second for first, second in batch)
    for prompt, seed, expected in zip(PROMPTS, seeds, batch, strict=True):
        alone, _ = decode(
            sampler, MODEL.next, [prompt], 8, length=16, seed=[seed], stop_token_ids=[E]
        )
        assert alone == [expected]


def test_left_padding_changes_no_draw():
    sampler = ks.RandomSampler()
    next = toys.constant(np.zeros(9))

    def draws(padding):
        prompt = A * np.eye(1, 12, padding, dtype="int32")
        result = sampler.decode(
            next, prompt, index=padding + 1, mask=prompt > 0, seed=3
        )
        return array(result.token_ids)[0, 0, padding : padding + 10].tolist()

    assert draws(padding=2) == draws(padding=0)


def test_a_constructor_seed_follows_keras(mode):
    def calls(**seed):
        sampler = ks.RandomSampler(**seed, **mode)
        return [array(sampler.sample(np.zeros((20, 50)))).tolist() for _ in range(2)]

    first, second = calls(seed=0)
    assert first != second
    assert calls(seed=0) == [first, second]
    assert calls(seed=1) != [first, second]
    keras.utils.set_random_seed(4)
    unseeded = calls()
    assert calls() != unseeded
    keras.utils.set_random_seed(4)
    assert calls() == unseeded


def test_a_calls_seed_is_stateless():
    sampler = ks.RandomSampler(seed=0)
    logits = np.zeros((20, 50))
    before = array(sampler.variables[0]).tolist()
    one, again, two = (
        array(sampler.sample(logits, seed=s)).tolist() for s in (1, 1, 2)
    )
    assert one == again != two
    assert array(sampler.variables[0]).tolist() == before


def test_each_position_is_fed_once_in_order_until_all_rows_end():
    seen = []

    def next(prompt, cache, index):
        seen.append(int(index))
        return toys.count_up()(prompt, cache, index)

    call = lay_out([[2], [1, 1, 1, 3]], 12)
    ks.GreedySampler(run_eagerly=True)(next, **call, stop_token_ids=[5])
    assert seen == [1, 2, 3, 4, 5]


class WorstSampler(ks.Sampler):
    def get_next_token(self, probabilities):
        return ops.top_k(-probabilities, 1)[1][:, 0]


def test_a_subclass_gets_the_loop_and_the_modes(mode):
    next = toys.constant([3, 2, 0, 1])
    assert decode(WorstSampler(**mode), next, [[1]], 2)[0] == [[[2, 2]]]


def test_a_subclass_owns_its_randomness():
    with pytest.raises(TypeError, match="overrides `get_next_token`"):
        WorstSampler().distribution([0.0, 1.0])
    with pytest.raises(ValueError, match="Received: seed=1"):
        WorstSampler().sample([0.0, 1.0], seed=1)


@pytest.mark.parametrize("wild", [-5, 4])
def test_an_id_outside_the_vocabulary_is_never_written(wild):
    class Wild(ks.Sampler):
        def get_next_token(self, probabilities):
            return ops.zeros_like(probabilities[:, 0], dtype="int32") + wild

    tokens, result = decode(Wild(), toys.constant([0, 1, 2, 3]), [[1]], 2)
    assert tokens == [[[]]]
    assert array(result.finish_reasons) == ks.FinishReason.NO_TOKEN


def test_a_subclass_can_build_on_a_built_in_rule():
    class Shifted(ks.TopKSampler):
        def get_next_token(self, probabilities):
            return super().get_next_token(probabilities) - 1

    draws = array(Shifted(k=2).sample([[0.0, 0.0, 1.0, 1.0]] * 50))
    assert set(draws) == {1, 2}
