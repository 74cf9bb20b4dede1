import itertools

import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, decode, log, oracle
from tests.support.models import pretrained, shared_generator
from tests.support.toys import Tables, constant


def test_whole_sequences_have_the_probabilities_of_the_rule(mode):
    model = Tables.random(4)
    tau, eta = 1.2, 0.9
    expected = []
    for tokens in itertools.product(range(4), repeat=4):
        chance, mu = 1.0, 2 * tau
        for i, token in enumerate(tokens):
            logits = model.logits([3, 0, 2, *tokens[:i]])
            chance *= (q := oracle.mirostat(logits, mu, 1.5)[token])
            mu -= eta * (-np.log2(q or 1) - tau)
        expected.append(chance)
    sampler = ks.MirostatSampler(
        tau, eta, temperature=1.5, num_return_sequences=4000, **mode
    )
    # It waits for a shorter prompt, which must not move its `mu`.
    (tokens, _), _ = decode(sampler, model.next, [[3, 0, 2], [1]], 4, seed=0)
    oracle.assert_follows(np.dot(tokens, 4 ** np.arange(4)[::-1]), expected)


def test_one_step_uses_the_first_mu_and_keeps_one_best_token():
    sampler = ks.MirostatSampler(tau=1.0)
    logits = log([[0.5, 0.25, 0.15, 0.1, 0], [0.2] * 5])
    expected = [[2 / 3, 1 / 3, 0, 0, 0], [1, 0, 0, 0, 0]]
    np.testing.assert_allclose(array(sampler.distribution(logits)), expected, atol=1e-6)
    assert sampler.sample(np.full(3, -np.inf)) == -1


def test_temperature_0_is_greedy(mode):
    sampler = ks.MirostatSampler(temperature=0, **mode)
    assert decode(sampler, constant([0, 0.1, 0]), [[0]], 6)[0] == [[[1] * 6]]


def test_it_says_why_it_is_no_base():
    with pytest.raises(TypeError, match="its cut moves with each draw"):
        ks.PromptLookupSampler(base_sampler="mirostat")


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(12)
def test_it_holds_the_surprise_on_distilgpt2():
    """A cut can only lower the surprise, and uncut this model's is about 5 bits."""
    generator = shared_generator(pretrained)
    taus = [2.0, 3.0]
    result = generator.decode(
        ["Once upon a time"] * 2,
        max_new_tokens=500,
        stop_token_ids=None,
        seed=0,
        sampler=[ks.MirostatSampler(tau) for tau in taus],
    )
    for tau, ids in zip(taus, array(result.token_ids), strict=True):
        inputs = {"token_ids": ids, "padding_mask": ids >= 0}
        logits = array(generator.model(inputs))[0]
        mu = 2 * tau
        surprises = []
        for row, token in zip(logits[3:-1], ids[0, 4:], strict=True):
            # Rounding may put a token that was drawn just beyond the cut.
            surprises.append(-np.log2(oracle.mirostat(row, mu + 1e-3)[token]))
            mu -= 0.1 * (surprises[-1] - tau)
        assert np.mean(surprises) == pytest.approx(tau, abs=0.3)
