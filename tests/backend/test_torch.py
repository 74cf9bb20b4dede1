import collections

import keras
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import keras_samplers as ks
from keras_samplers import backend
from keras_samplers.logits import draw
from keras_samplers.logits.truncation_params import truncation_params
from tests.support import array, decode, toys
from tests.support.models import generator, shared_generator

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
@pytest.mark.parametrize("num_prompts", [1, 32])
def test_top_p_on_the_fast_path_waits_once_a_step(num_prompts, monkeypatch):
    model = shared_generator("llama", run_eagerly=True)
    reads = []
    tolist = torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: reads.append(1) or tolist(x))
    counts = []
    for steps in (2, 12):
        reads.clear()
        with Ops() as counter:
            prompts = [[2, 3]] * num_prompts
            model.generate(prompts, max_new_tokens=steps, sampler="top_p", seed=1)
        counts.append(counter.syncs + len(reads))
    assert counts[1] - counts[0] == 10


@pytest.mark.hub
def test_a_step_whose_draw_needed_more_rounds_is_taken_again(monkeypatch):
    """With as many rounds as there can be, no step is ever in doubt."""
    model = shared_generator("llama", run_eagerly=True)
    options = {"sampler": ks.TopPSampler(0.5, temperature=5.0), "seed": 1}
    results = []
    for usual_rounds in (lambda *_: 1, lambda max_rounds, _: max_rounds):
        monkeypatch.setattr(draw, "_usual_rounds", usual_rounds)
        results.append(model.decode([[2, 3]] * 4, max_new_tokens=12, **options))
    for name in ("token_ids", "token_log_probs"):
        np.testing.assert_array_equal(*(array(getattr(x, name)) for x in results))


@pytest.mark.parametrize("p", [0.95, 0.9, 0.5, 1e-6])
def test_a_compiled_step_has_few_more_rounds_of_top_p_than_it_needs(p):
    needed, shared = truncation_params(top_p=p)["max_rejection_rounds"]
    assert needed <= shared < needed + 4


@pytest.mark.hub
def test_a_layer_takes_the_fused_attention_op_and_few_others():
    from tests.support.tiny_models import llama

    model = generator(llama()[0], run_eagerly=True)
    counts = []
    for steps in (2, 12):
        with Ops() as counter:
            model.generate([2, 3], max_new_tokens=steps)
        counts.append(counter.names)
    added = counts[1] - counts[0]
    assert sum(n for name, n in added.items() if "scaled_dot" in name) == 2 * 10
    assert added["aten.index_copy_.default"] == 4 * 10  # In place.


@pytest.mark.hub
@pytest.mark.parametrize(
    "sampler",
    [ks.TopKSampler(**CONTROLS), ks.TopPSampler(), ks.GroupBeamSampler(**CONTROLS)],
    ids=repr,
)
def test_a_step_copies_no_number_to_the_device(sampler):
    """Such a copy waits for the device. `lift_fresh` marks a tensor of host data."""
    model = shared_generator("llama", run_eagerly=True)
    counts = []
    for steps in (2, 2, 12):  # The first call also makes the constants.
        with Ops() as counter:
            model.generate([2, 3], max_new_tokens=steps, sampler=sampler)
        counts.append(counter.names["aten.lift_fresh.default"])
    assert counts[1] == counts[2] > 0


MASK = np.array([[True, False, True], [False, False, False]])
INTS = np.array([[3, -1, 2**30], [0, 7, -5]], "int32")
FLOATS = np.array([[0.5, -np.inf, np.nan], [-0.0, np.inf, 2.0]], "float32")
NATIVE_CALLS = [
    *(("where", MASK, x, y) for x in (INTS, 1, 0.5, True) for y in (INTS, -1)),
    ("where", MASK, FLOATS, -np.inf),
    *((name, x, 0) for name in ("maximum", "minimum") for x in (INTS, FLOATS)),
    *((name, 1.5, INTS) for name in ("maximum", "minimum")),
    ("clip", INTS, 0, 4),
    ("logical_and", MASK, True),
    ("logical_not", MASK),
    *((name, x) for name in ("abs", "exp", "max", "sum") for x in (INTS, FLOATS)),
    *((name, MASK, -1) for name in ("any", "max", "sum", "cumsum")),
    *((name, INTS, 0, True) for name in ("any", "max", "sum")),
    ("any", MASK),
    ("cumsum", INTS, -1),
    ("cast", MASK, "float32"),
    ("reshape", INTS, (-1, 2)),
]


def test_the_native_ops_give_the_values_and_dtypes_of_keras():
    for name, *args in NATIVE_CALLS:
        native = getattr(backend.ops, name)(*args)
        expected = getattr(keras.ops, name)(*args)
        torch.testing.assert_close(
            native, expected, rtol=0, atol=0, equal_nan=True, msg=f"{name}{args}"
        )


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.reference
@pytest.mark.filterwarnings("error:The step runs eagerly")
def test_jit_compile_compiles_the_step_once(traces):
    from tests.support.tiny_models import llama

    model = llama()[0]
    call = {"max_new_tokens": 9, "seed": 1}
    eager = generator(model, run_eagerly=True)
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
    assert tokens == generator(model, run_eagerly=True).generate([5, 9], 8)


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
