import numpy as np
import pytest
from scipy.special import softmax

import keras_samplers as ks
from tests.logits import QUICKEST_MODE, TURNS_ON_JAX
from tests.support import array, decode, oracle
from tests.support.toys import Tables

pytestmark = TURNS_ON_JAX


@pytest.mark.parametrize(
    ("history", "settings", "costs"),
    [
        ([1, 2, 3, 1, 2], {}, {3: 1}),
        ([1, 2, 3, 4, 1, 2, 3], {}, {4: 2}),
        ([1, 2, 3, 4, 1, 2, 3], {"dry_breaker_ids": [1]}, {4: 1}),
        ([1, 2, 3, 4, 1, 2, 3], {"dry_breaker_ids": [2]}, {}),
        # A breaker is free, although it would extend a repeat. Others still pay.
        ([1, 2, 3, 0, 1, 2, 3], {"dry_breaker_ids": [0]}, {}),
        ([1, 2, 4, 1, 2, 0, 1, 2, 3, 1, 2], {"dry_breaker_ids": [3, 4]}, {0: 1}),
        ([1, 2, 3, 4, 1, 2, 3], {"dry_allowed_length": 4}, {}),
        # 4 extends a repeat of three and one of two: only the longer counts.
        ([1, 2, 3, 4, 2, 3, 4, 2, 3, 0, 1, 2, 3], {}, {4: 2, 0: 1}),
        ([1] * 90, {"dry_base": 1.01}, {1: 1.01**62}),
    ],
)
def test_known_costs(history, settings, costs):
    settings = {"dry_multiplier": 1.0, "dry_base": 2.0} | QUICKEST_MODE | settings
    probabilities = ks.RandomSampler(**settings).distribution(np.zeros(5), history)
    expected = softmax([-costs.get(token, 0) for token in range(5)])
    np.testing.assert_allclose(array(probabilities), expected, atol=1e-5)


def test_a_huge_cost_is_no_ban():
    sampler = ks.GreedySampler(dry_multiplier=9, dry_base=1e9, allowed_token_ids=[1])
    assert sampler.sample(np.zeros(3), [1] * 70) == 1


def test_its_other_settings_alone_change_nothing():
    sampler = ks.GreedySampler(dry_base=3, dry_breaker_ids=[1])
    assert sampler._strategy.layout == ks.GreedySampler()._strategy.layout


def test_a_loop_follows_prompts_and_output(mode):
    model = Tables.random(4)
    prompts = [[2], [1, 2, 3, 1, 2, 3, 1]]
    model.position[:] = 0
    settings = {"dry_multiplier": 0.4, "dry_breaker_ids": [0]}
    new_tokens, _ = decode(
        ks.GreedySampler(**settings, **mode), model.next, prompts, 30
    )
    for prompt, (tokens,) in zip(prompts, new_tokens, strict=True):
        ids = list(prompt)
        for _ in range(30):
            ids.append(
                oracle.controlled(model.logits(ids), ids, [], **settings).argmax()
            )
        assert prompt + tokens == ids
        assert tokens != oracle.greedy(model, prompt, 30)
