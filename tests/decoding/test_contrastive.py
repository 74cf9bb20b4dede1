import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from tests.support import A, B, C, E, array, decode, lay_out, oracle, row, toys


class WithStates(toys.Tables):
    """A token's hidden state depends on the token before it too."""

    def state(self, ids):
        return self.last[ids[-1], :4] + self.position[ids[max(len(ids) - 2, 0)], :4]

    def cached_next(self, prompt, cache, index):
        state = ops.take(self.last[:, :4], prompt[:, index - 1], axis=0)
        state += ops.take(self.position[:, :4], cache["tokens"][0], axis=0)
        logits, _, cache = super().cached_next(prompt, cache, index)
        return logits, state, cache


def test_padding_is_not_compared(mode):
    states = np.array([[1, 0], [1, 1], [1, 0], [0.6, 0.8], [0, 1]], "float32")

    def next(prompt, cache, index):
        logits, _, _ = toys.constant(row(a=0.6, b=0.4))(prompt, cache, index)
        return logits, ops.take(states, prompt[:, index - 1], axis=0), cache

    prompt = np.array([[0, C, 0]])
    sampler = ks.ContrastiveSampler(2, 0.6, **mode)
    filled = sampler(
        next, prompt, index=2, mask=prompt > 0, hidden_states=states[prompt]
    )
    assert array(filled).tolist() == [[0, C, A]]


@pytest.mark.parametrize(("k", "batch_beams"), [(4, "auto"), (3, False), (20, True)])
def test_equals_a_python_loop(k, batch_beams, mode):
    model = WithStates.random(12)
    prompts = [[2, 3], [4, 5, 6, 7], [9, 2, 2]]
    buffers = lay_out(prompts, 12)["prompt"].tolist()
    states = [[model.state(ids[: i + 1]) for i in range(12)] for ids in buffers]
    tokens, result = decode(
        ks.ContrastiveSampler(k, 0.5, batch_beams=batch_beams, **mode),
        model.cached_next,
        prompts,
        8,
        cache=model.cache(prompts),
        hidden_states=np.array(states),
        stop_token_ids=[E],
    )
    expected = [oracle.contrastive(model, p, 8, k, 0.5, [E]) for p in prompts]
    assert tokens == [[sequence] for sequence in expected]
    sums = [
        sum(oracle.log_probs(model, *x)) for x in zip(prompts, expected, strict=True)
    ]
    np.testing.assert_allclose(array(result.scores)[:, 0], sums, atol=1e-4)


def test_bans_and_dead_ends_hold():
    def next(prompt, cache, index):
        logits, _, _ = toys.constant(row(a=0.5, b=0.3, c=0.2))(prompt, cache, index)
        return logits, ops.ones_like(logits), cache

    sampler = ks.ContrastiveSampler(no_repeat_ngram_size=1, banned_token_ids=[A])
    tokens, result = decode(sampler, next, [[E]], 4, hidden_states=np.ones((1, 5, 5)))
    assert tokens == [[[B, C]]]
    assert array(result.finish_reasons) == ks.FinishReason.NO_TOKEN


@pytest.mark.parametrize("states", [None, np.ones((1, 9, 4)), np.ones((1, 3, 4))])
def test_missing_hidden_states_are_named(states):
    with pytest.raises(ValueError, match="compares hidden states"):
        decode(ks.ContrastiveSampler(), toys.count_up(), [[A]], 2, hidden_states=states)
