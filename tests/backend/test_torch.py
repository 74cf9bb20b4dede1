import collections

import keras
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import keras_samplers as ks
from tests.support import array, decode, toys
from tests.support.models import generator

CONTROLS = {
    "repetition_penalty": 1.2,
    "no_repeat_ngram_size": 3,
    "stop_sequences": [[0, 0, 0]],
}


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = collections.Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names[str(function)] += 1
        return function(*args, **(kwargs or {}))

    @property
    def syncs(self):
        """The ops that make the host wait for a device."""
        kinds = "_local_scalar", "nonzero", "is_nonzero"
        return sum(n for op, n in self.names.items() if any(x in op for x in kinds))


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
def test_a_token_costs_one_sync_besides_those_of_top_p(sampler):
    model = toys.Tables.random(300)
    counts = []
    for steps in (2, 12):
        with Ops() as counter:
            decode(sampler, model.next, [[2, 3]], steps)
        counts.append(counter.syncs)
    assert counts[1] - counts[0] == 10


@pytest.mark.parametrize(("best", "waits"), [(0.999999, 1), (0.01, 0)])
def test_top_p_waits_once_more_for_each_round_that_it_may_skip(
    best, waits, monkeypatch
):
    """The likeliest token is accepted at once. With p = 1 there is one round."""
    reads = []
    tolist = torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: reads.append(1) or tolist(x))
    ks.TopPSampler(0.9 if waits else 1.0).sample(np.log([best, 1 - best]), seed=0)
    assert len(reads) == waits


@pytest.mark.hub
def test_a_layer_takes_the_fused_attention_op_and_few_others():
    from tests.support.tiny_models import llama

    model = generator(llama()[0])
    counts = []
    for steps in (2, 12):
        with Ops() as counter:
            model.generate([2, 3], max_new_tokens=steps)
        counts.append(counter.names)
    added = counts[1] - counts[0]
    assert sum(n for name, n in added.items() if "scaled_dot" in name) == 2 * 10
    assert added["aten.index_copy_.default"] == 4 * 10  # In place.


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.reference
@pytest.mark.filterwarnings("error:The step runs eagerly")
def test_jit_compile_compiles_the_step_once(traces):
    from tests.support.tiny_models import llama

    model = llama()[0]
    call = {"max_new_tokens": 9, "seed": 1}
    eager = generator(model)
    compiled = generator(model, jit_compile=True)
    for temperature in (0.7, 1.3):
        call["sampler"] = ks.TopKSampler(temperature=temperature)
        assert compiled.generate([5, 9], **call) == eager.generate([5, 9], **call)
        for weight in model.weights:  # The program must not have kept the old ones.
            weight.assign(-weight)
    assert len(traces) == 1


@pytest.mark.hub
def test_a_step_that_does_not_compile_runs_eagerly(monkeypatch):
    from tests.support.tiny_models import llama

    def refuse(*args, **kwargs):
        raise RuntimeError("No working C++ compiler")

    model = llama()[0]
    monkeypatch.setattr(torch, "compile", refuse)
    with pytest.warns(UserWarning, match="eagerly, since .* No working C"):
        tokens = generator(model, jit_compile=True).generate([5, 9], 8)
    assert tokens == generator(model).generate([5, 9], 8)


def test_there_are_no_gradients():
    weights = keras.ops.zeros((1, 5)).requires_grad_()
    _, result = decode(
        ks.GreedySampler(), lambda p, c, i: (2 * weights, None, c), [[2]], 2
    )
    assert not result.scores.requires_grad


@pytest.mark.parametrize("name", ["greedy", "top_k", "top_p"])
def test_a_step_stays_on_the_device_of_its_logits(name):
    tokens = ks.get(name).sample(torch.zeros((2, 300), device="meta"), seed=1)
    assert (tokens.device.type, tokens.shape) == ("meta", (2,))


def test_bfloat16_logits():
    logits = torch.tensor(np.log([0.25, 0.75]), dtype=torch.bfloat16)
    probabilities = ks.RandomSampler().distribution(logits)
    np.testing.assert_allclose(array(probabilities), [0.25, 0.75], atol=0.005)
