import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from tests.support import A, B, C, E, array, decode, log, oracle, row, toys


def beams(count=2, **settings):
    settings = {"length_penalty": 0.0, "num_return_sequences": count} | settings
    return ks.BeamSampler(count, **settings)


def assert_scores(result, expected):
    np.testing.assert_allclose(array(result.scores), expected, atol=1e-4)


def decode_pair(sampler, table, prompts, steps):
    """Decodes two prompts by a 5 x 5 table. All callers share one program."""
    next = toys.by_last_token(table)
    return decode(sampler, next, prompts, steps, length=6, stop_token_ids=[E])


def test_a_finished_beam_stops_growing(mode):
    other = row(a=0.5, b=0.5)
    table = [other, other, row(e=0.9, b=0.1), other, row(e=0.6, a=0.4)]
    tokens, result = decode_pair(beams(**mode), table, [[C], [A, C]], [4, 4])
    assert tokens == [[[E], [A, E]]] * 2
    assert_scores(result, [[-0.5108, -1.0217]] * 2)
    assert array(result.finish_reasons).tolist() == [[1, 1]] * 2


def test_the_length_penalty_counts_only_generated_tokens(mode):
    table = [row(e=0.55, a=0.45), row(e=1), row(b=1), row(c=1), row(e=1)]
    sampler = beams(length_penalty=1.0, early_stopping="never", **mode)
    next = toys.by_last_token(table)
    tokens, result = decode(sampler, next, [[0] * 20], 6, stop_token_ids=[E])
    assert tokens == [[[A, B, C, E], [E]]]
    assert_scores(result, [[-0.1996, -0.5978]])


@pytest.mark.parametrize("early_stopping", [True, False, "never"])
def test_a_row_is_the_same_beside_one_that_never_stops(early_stopping, mode):
    table = np.random.default_rng(3).normal(size=(8, 8))
    table[:6, E] += 1
    table[:6, 6:] = table[6:, :6] = -np.inf  # Tokens 6 and 7 lead only to each other.
    next = toys.by_last_token(table)
    sampler = beams(3, length_penalty=1.0, early_stopping=early_stopping, **mode)
    alone, expected = decode(sampler, next, [[A, B]], 10, stop_token_ids=[E])
    both, result = decode(sampler, next, [[A, B], [6]], 10, stop_token_ids=[E])
    assert both[0] == alone[0]
    assert len(both[1][0]) == 10
    np.testing.assert_allclose(array(result.scores)[:1], array(expected.scores), 1e-6)


def test_more_beams_than_tokens(mode):
    next = toys.constant(log([0.7, 0.3]))
    tokens, result = decode(beams(4, **mode), next, [[0], [0]], [2, 1])
    assert tokens[0] == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert tokens[1][:2] == [[0], [1]]
    assert_scores(
        result,
        [[-0.7133, -1.5606, -1.5606, -2.4079], [-0.3567, -1.204, -np.inf, -np.inf]],
    )
    assert array(result.finish_reasons)[1].tolist() == [2, 2, 3, 3]


@pytest.mark.parametrize("batch_beams", ["auto", False])
def test_next_may_close_over_its_batch(batch_beams, mode):
    sources = ops.convert_to_tensor([A, B])

    def next(prompt, cache, index):
        probabilities = 0.9 * ops.one_hot(sources, 5) + 0.1 * ops.one_hot([C], 5)
        return ops.log(probabilities), None, cache

    sampler = beams(batch_beams=batch_beams, num_return_sequences=1, **mode)
    tokens, result = decode(sampler, next, [[C], [C]], 2)
    assert tokens == [[[A, A]], [[B, B]]]
    assert_scores(result, [[-0.2107], [-0.2107]])


@pytest.mark.parametrize(("batch_beams", "rows"), [("auto", 6), (True, 6), (False, 2)])
def test_batch_beams_sets_the_rows_of_a_call(batch_beams, rows):
    seen = set()

    def next(prompt, cache, index):
        seen.add(prompt.shape[0])
        return toys.count_up()(prompt, cache, index)

    decode(beams(3, batch_beams=batch_beams), next, [[A], [B]], 2)
    assert seen == {rows}


def test_prompt_positions_never_branch_or_score(mode):
    table = [row(e=0.5, b=0.45, c=0.05)] * 4 + [row(a=0.6, b=0.4)]
    _, result = decode_pair(beams(**mode), table, [[A], [A, B, C]], [3, 1])
    assert array(result.token_ids)[1, :, :4].tolist() == [[A, B, C, A], [A, B, C, B]]
    np.testing.assert_allclose(array(result.scores)[1], [-0.5108, -0.9163], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "normalize"),
    [
        ({"length_penalty": 0.0}, lambda n: 1),
        ({"length_penalty": 1.0}, lambda n: n),
        ({"length_penalty": -0.5}, lambda n: n**-0.5),
        (
            {"length_penalty": 0.6, "length_normalization": "gnmt"},
            lambda n: ((5 + n) / 6) ** 0.6,
        ),
    ],
)
def test_enough_beams_equal_brute_force(settings, normalize):
    model = toys.Tables.random(4, seed=1)
    prompts = [[2, 3], [3, 0, 2]]
    sampler = beams(121, num_return_sequences=20, early_stopping="never", **settings)
    tokens, result = decode(
        sampler,
        model.cached_next,
        prompts,
        4,
        cache=model.cache(prompts),
        stop_token_ids=[E],
    )
    for b, prompt in enumerate(prompts):
        ranked = oracle.all_sequences(model, prompt, 4, lambda t: t[-1] == E, normalize)
        best = ranked[:20]
        assert tokens[b] == [sequence for _, sequence in best]
        np.testing.assert_allclose(
            array(result.scores)[b], [s for s, _ in best], atol=1e-4
        )
        sums = [sum(oracle.log_probs(model, prompt, t)) for t in tokens[b]]
        np.testing.assert_allclose(
            array(result.token_log_probs)[b].sum(-1), sums, atol=1e-4
        )


def test_temperature_acts_before_the_softmax():
    table = [row(a=0.75, b=0.25)] * 5
    _, result = decode_pair(beams(temperature=0.5), table, [[A], [B]], [1, 1])
    assert_scores(result, log([[0.9, 0.1]] * 2))


def test_a_row_of_nan_has_no_hypothesis(mode):
    table = [[np.nan] * 5, row(), row(a=0.6, b=0.4), row(a=1), row()]
    tokens, result = decode_pair(beams(**mode), table, [[0], [A]], [2, 2])
    assert tokens == [[[], []], [[B, A], [A, A]]]
    assert_scores(result, [[-np.inf] * 2, log([0.4, 0.36])])
    assert array(result.finish_reasons).tolist() == [[3, 3], [2, 2]]


def test_return_all_beams_gives_summed_log_probabilities():
    sampler = ks.BeamSampler(2, return_all_beams=True)
    ids, sums = sampler(toys.constant(log([0.7, 0.3])), [[1, 0, 0]], index=1)
    assert array(ids).tolist() == [[[1, 0, 0], [1, 0, 1]]]
    np.testing.assert_allclose(array(sums), log([[0.49, 0.21]]), atol=1e-5)


def test_enough_beams_with_stop_sequences_equal_brute_force():
    model = toys.Tables.random(4, seed=2)
    sampler = beams(100, num_return_sequences=15, stop_sequences=[[2, 3], [0]])
    (tokens,), _ = decode(sampler, model.next, [[3, 2]], 4)
    best = oracle.all_sequences(
        model, [3, 2], 4, lambda t: t[-1] == 0 or t[-2:] == (2, 3)
    )
    assert tokens == [sequence for _, sequence in best[:15]]


def test_a_group_pays_for_each_earlier_choice(mode):
    sampler = ks.GroupBeamSampler(3, 3, 0.5, num_return_sequences=3, **mode)
    tokens, result = decode(sampler, toys.constant(log([0.7, 0.3])), [[0]], 1)
    assert tokens == [[[0], [0], [1]]]
    assert_scores(result, [log([0.7, 0.7, 0.3]) - [0, 0.5, 0]])
    np.testing.assert_allclose(
        array(result.token_log_probs)[0, :, 1], log([0.7, 0.7, 0.3]), atol=1e-6
    )
