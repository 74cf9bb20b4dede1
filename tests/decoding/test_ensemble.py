import numpy as np
import pytest
from scipy.special import softmax

import keras_samplers as ks
from tests.support import E, array, decode, log, oracle, toys

FIRST = toys.Tables.random(4, seed=1)
SECOND = toys.Tables.random(4, seed=2)


class Mixed:
    def logits(self, ids):
        return np.log(
            0.25 * softmax(FIRST.logits(ids)) + 0.75 * softmax(SECOND.logits(ids))
        )


def test_beams_over_an_ensemble_equal_brute_force(mode):
    next = ks.ensemble([FIRST.cached_next, SECOND.next], [1, 3])
    prompts = [[2, 3]]
    sampler = ks.BeamSampler(40, num_return_sequences=5, length_penalty=0, **mode)
    cache = (FIRST.cache(prompts), None)
    tokens, result = decode(sampler, next, prompts, 3, cache=cache, stop_token_ids=[E])
    best = oracle.all_sequences(Mixed(), prompts[0], 3, lambda t: t[-1] == E)[:5]
    assert tokens == [[sequence for _, sequence in best]]
    np.testing.assert_allclose(array(result.scores)[0], [s for s, _ in best], atol=1e-5)


def test_a_token_that_one_member_bans_keeps_the_others_share():
    members = [toys.constant([np.nan, 0, -np.inf]), toys.constant(log([0.5, 0.5, 0]))]
    logits, _, cache = ks.ensemble(members)(np.zeros((1, 2), "int32"), None, 1)
    np.testing.assert_allclose(np.exp(array(logits)), [[0.25, 0.75, 0]], atol=1e-6)
    assert cache is None


@pytest.mark.parametrize(
    ("members", "weights", "cache", "message"),
    [
        ([FIRST.next, toys.count_up()], None, None, r"vocabulary sizes=\[4, 16\]"),
        ([], None, None, "at least one function"),
        ([FIRST.next] * 2, [1], None, "2 numbers, one for each model"),
        ([FIRST.next] * 2, [0, 0], None, "not all 0"),
        ([FIRST.next] * 2, [1, -1], None, "at least 0"),
        ([FIRST.next] * 2, None, np.zeros(1), "a tuple of 2 caches"),
    ],
)
def test_a_bad_ensemble_is_named(members, weights, cache, message):
    with pytest.raises(ValueError, match=message):
        decode(ks.BeamSampler(), ks.ensemble(members, weights), [[2]], 2, cache=cache)
