import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import keras_samplers as ks
from tests.support import decode, toys

CONTROLS = {
    "repetition_penalty": 1.2,
    "no_repeat_ngram_size": 3,
    "stop_sequences": [[0, 0, 0]],
}


class Syncs(TorchDispatchMode):
    """Counts the ops that make the host wait for a device."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += any(
            x in str(function) for x in ("_local_scalar", "nonzero", "is_nonzero")
        )
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "sampler",
    [
        ks.GreedySampler(),
        ks.TopKSampler(**CONTROLS),
        ks.TopPSampler(),
        ks.RandomSampler(top_p=0.9, typical_p=0.8),
        ks.GroupBeamSampler(**CONTROLS),
    ],
    ids=repr,
)
def test_a_token_costs_one_sync(sampler):
    model, counts = toys.Tables.random(300), []
    for steps in (2, 12):
        with Syncs() as syncs:
            decode(sampler, model.next, [[2, 3]], steps)
        counts.append(syncs.count)
    assert counts[1] - counts[0] == 10


def test_there_are_no_gradients():
    weights = torch.zeros((1, 5), requires_grad=True)
    _, result = decode(
        ks.GreedySampler(), lambda p, c, i: (2 * weights, None, c), [[2]], 2
    )
    assert not result.scores.requires_grad


@pytest.mark.parametrize("name", ["greedy", "top_k", "top_p"])
def test_a_step_stays_on_the_device_of_its_logits(name):
    found = ks.get(name).sample(torch.zeros((2, 300), device="meta"), seed=1)
    assert (found.device.type, found.shape) == ("meta", (2,))


def test_bfloat16_logits():
    logits = torch.tensor(np.log([0.25, 0.75]), dtype=torch.bfloat16)
    found = ks.RandomSampler().distribution(logits)
    np.testing.assert_allclose(found, [0.25, 0.75], atol=0.005)
