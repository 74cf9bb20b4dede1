import os
import subprocess
import sys

import jax
import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers import backend
from tests.support import array, decode, lay_out, toys
from tests.support.models import family, generator, random_model


def test_the_search_is_one_while_loop_and_its_result_leaves_jit():
    def run(ids):
        return ks.BeamSampler().decode(toys.count_up(), ids, index=1)

    ids = np.int32([[2, 0, 0]])
    assert [str(x.primitive) for x in jax.make_jaxpr(run)(ids).eqns].count("while") == 1
    assert array(jax.jit(run)(ids).token_ids).tolist() == [[[2, 3, 4]]]


def test_a_second_call_neither_traces_nor_compiles(caplog):
    traces = []

    def next(prompt, cache, index):
        traces.append(index)
        return toys.count_up()(prompt, cache, index)

    sampler = ks.TopPSampler()
    sampler(next, **lay_out([[2]] * 2, 8))
    with jax.log_compiles():
        for length in (3, 5):
            sampler(next, **lay_out([[2] * length] * 2, 8))
    assert len(traces) == 1
    assert "Compiling" not in caplog.text


def test_weights_are_arguments_and_never_stale():
    layer = keras.layers.Embedding(4, 4, embeddings_initializer="identity")

    def model(ids, mask):
        return layer(ids)

    sampler = ks.GreedySampler()
    assert array(sampler([1], model, 3)).tolist() == [1, 1, 1]  # This builds the layer.
    layer.embeddings.assign(np.eye(4, k=1))
    assert array(sampler([1], model, 3)).tolist() == [1, 2, 3]


def test_variables_that_share_a_value_stay_apart():
    first = keras.Variable(np.zeros(2, "float32"))
    second = keras.Variable(np.zeros(2, "float32"))
    second.assign(first.value)

    def function(x):
        return x + first.value - second.value

    compiled = backend.CompiledFunction()
    x = keras.ops.zeros(2)
    compiled(backend.Mode.XLA, function, x)
    first.assign([1, 2])
    assert array(compiled(backend.Mode.XLA, function, x)).tolist() == [1, 2]


def test_a_subclasss_seed_advances_at_every_step():
    class Lucky(ks.Sampler):
        def __init__(self):
            super().__init__()
            self.generator = keras.random.SeedGenerator(0)

        def get_next_token(self, probabilities):
            return keras.random.categorical(probabilities, 1, seed=self.generator)[:, 0]

    sampler = Lucky()
    (first,), _ = decode(sampler, toys.constant(np.zeros(9)), [[0]], 20)
    assert len(set(first[0])) > 3
    assert array(sampler.variables[0]).tolist() == [0, 20]


def test_a_bare_jit_warns_that_its_draws_are_fixed():
    sampler = ks.RandomSampler()
    with pytest.warns(UserWarning, match="cannot advance"):
        jax.jit(sampler.sample)(np.zeros(4))
    assert 0 <= sampler.sample(np.zeros(4)) < 4


@pytest.mark.parametrize("kind", ["plain", pytest.param("gpt2", marks=pytest.mark.hub)])
@pytest.mark.turns(6)
def test_four_devices_give_the_tokens_of_one(kind):
    env = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    env["JAX_PLATFORMS"] = "cpu"  # The flag splits only a CPU into devices.
    subprocess.run([sys.executable, "-m", __name__, kind], env=env, check=True)


def on_four_devices(kind):
    from keras import distribution as d

    prompts = [[2, 3], [4, 5, 6, 7], [9], [3, 3, 3], [12, 2]]
    layouts = d.LayoutMap(d.DeviceMesh((2, 2), ("batch", "model"), d.list_devices()))
    layouts["^dense.*kernel$|.*/dense(_\\d+)?/kernel$|.*intermediate_dense/kernel$"] = (
        None,
        "model",
    )
    layouts[".*(query|key|value)/kernel$"] = (None, "model", None)
    answers = []
    sharded = []
    shard = backend.Replicas.shard
    backend.Replicas.shard = lambda *x: sharded.append(shard(*x)) or sharded[-1]
    for distribution in (None, d.DataParallel(), d.ModelParallel(layout_map=layouts)):
        d.set_distribution(distribution)
        model = random_model() if kind == "plain" else family.__wrapped__(kind)[0]
        sampler = "top_p" if kind == "plain" else ks.BeamSampler(2)
        answers.append(
            generator(model, sampler).generate(prompts, max_new_tokens=6, seed=1)
        )
        assert sharded[-1].sharding.is_fully_replicated == (distribution is None)
    assert not all(w.value.sharding.is_fully_replicated for w in model.weights)
    assert answers[0] == answers[1] == answers[2]


if __name__ == "__main__":
    on_four_devices(sys.argv[1])
