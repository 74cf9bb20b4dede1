"""Graphs, traces, shape invariants, SavedModel and TFLite."""

import functools
import gc
import re
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_samplers as ks
from keras_samplers import backend
from keras_samplers.backend import CompiledFunction
from tests.support import array, decode, lay_out, litert, toys
from tests.support.models import family, generator

NAMES = ["greedy", "random", "top_k", "top_p", "min_p", "beam", "group_beam"]
CONTROLS = {
    "repetition_penalty": 1.3,
    "presence_penalty": 0.2,
    "frequency_penalty": 0.1,
    "no_repeat_ngram_size": 2,
    "min_new_tokens": 2,
    "logit_bias": {4: 6.0},
    "banned_token_ids": [3],
    "banned_sequences": [[4, 4]],
    "stop_sequences": [[9, 4]],
}
VOCAB_SIZE = 50257
ROWS = tf.TensorSpec([None, 4], tf.int32, "ids")


def trace(sampler):
    """The graph of a whole search, over a vocabulary of a real size."""
    next = toys.constant(np.zeros(VOCAB_SIZE))
    function = tf.function(lambda ids: sampler(next, ids, index=1), autograph=False)
    return function.get_concrete_function(ROWS).graph.as_graph_def(add_shapes=True)


@functools.cache
def graph_of(name):
    return trace(ks.get(name))


def inner_nodes(graph):
    """The nodes inside loops and branches."""
    return [node for function in graph.library.function for node in function.node_def]


def op_types(graph):
    return [node.op for node in (*graph.node, *inner_nodes(graph))]


@pytest.mark.parametrize("name", NAMES)
def test_the_whole_search_is_one_while_loop(name):
    graph = graph_of(name)
    assert sum(node.op.endswith("While") for node in graph.node) == 1
    assert not [op for op in op_types(graph) if "PyFunc" in op or "Random" in op]


@pytest.mark.parametrize("name", NAMES)
def test_no_sampler_sorts_the_vocabulary(name):
    for node in inner_nodes(graph_of(name)):
        if node.op in ("TopKV2", "Cumsum"):
            shape = node.attr["_output_shapes"].list.shape[0]
            assert shape.dim[-1].size <= 8 * VOCAB_SIZE**0.5  # A block.


def test_greedy_takes_no_softmax():
    assert not {"Exp", "Softmax", "LogSoftmax"} & set(op_types(graph_of("greedy")))


@pytest.mark.parametrize("name", ["top_k", "top_p", "beam"])
@pytest.mark.parametrize("shape", [[1, 4], [None, 4], [None, None]], ids=str)
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.turns(6)
def test_sizes_may_be_one_or_unknown(name, shape, jit_compile):
    sampler = ks.get(name)

    @tf.function(
        input_signature=[tf.TensorSpec(shape, tf.int32)], jit_compile=jit_compile
    )
    def run(ids):
        return sampler.decode(toys.count_up(), ids, index=1, stop_token_ids=[8])

    assert array(run([[2, 0, 0, 0]]).token_ids).tolist() == [[[2, 3, 4, 5]]]
    if shape == [None, None]:
        result = run([[2, 0, 0, 0, 0], [6, 0, 0, 0, 0]])
        assert array(result.token_ids)[:, 0].tolist() == [
            [2, 3, 4, 5, 6],
            [6, 7, 8, 0, 0],
        ]


@pytest.mark.parametrize("flags", [{}, {"jit_compile": True}])
def test_prompts_of_other_lengths_do_not_retrace(flags):
    traces = []

    def next(prompt, cache, index):
        traces.append(index)
        return toys.count_up()(prompt, cache, index)

    sampler = ks.TopPSampler(**flags)
    for length in (1, 3, 5):
        call = lay_out([[2] * length] * 2, 8)
        result = sampler.decode(next, **call, seed=length, max_new_tokens=length)
        assert array(result.token_ids)[0, 0, length] == 3
    assert len(traces) == 1


def test_auto_stops_compiling_with_xla_when_shapes_keep_changing(monkeypatch):
    modes = []
    sampler = ks.GreedySampler()
    monkeypatch.setattr(
        CompiledFunction, "__call__", lambda _, mode, *x: modes.append(mode)
    )
    for rows in [*range(1, 20), 1]:
        sampler.sample(np.zeros((rows, 20_000), "float32"))
    assert [mode.value for mode in modes] == ["xla"] * 16 + ["graph"] * 3 + ["xla"]


def test_a_growing_history_compiles_once(traces):
    sampler = ks.GreedySampler(no_repeat_ngram_size=1, jit_compile=True)
    history = [0]
    for _ in range(19):
        history.append(int(sampler.sample(-np.arange(20.0), history)))
    assert (history, len(traces)) == (list(range(20)), 1)


def test_a_bound_method_does_not_retrace_and_is_not_kept_alive():
    class Counted(toys.Tables):
        traces = 0

        def next(self, *args):
            self.traces += 1
            return super().next(*args)

    def use(sampler):
        model = Counted.random(5)
        for _ in range(2):
            decode(sampler, model.next, [[2]], 2)
        assert model.traces == 1
        return weakref.ref(model)

    sampler = ks.GreedySampler()
    reference = use(sampler)
    gc.collect()
    assert reference() is None


def growing_next(prompt, cache, index):
    """Gives the sum of all tokens so far, which it knows only from the cache."""
    cache = tf.concat([cache, tf.gather(prompt, [index - 1], axis=1)], axis=1)
    return 30 * tf.one_hot(tf.reduce_sum(cache, axis=1) % 16, 16), None, cache


@pytest.mark.parametrize("name", ["greedy", "top_p", "beam"])
@pytest.mark.parametrize("flags", [{}, {"run_eagerly": True}])
def test_a_cache_may_grow_on_the_plain_graph(name, flags):
    sampler = type(ks.get(name))(**flags)
    tokens, _ = decode(
        sampler, growing_next, [[1], [3]], 4, cache=tf.zeros((2, 0), "int32")
    )
    assert tokens == [[[1, 2, 4, 8]], [[3, 6, 12, 8]]]


def test_xla_refuses_a_growing_cache():
    sampler = ks.GreedySampler(jit_compile=True)
    cache = tf.zeros((1, 0), "int32")
    with pytest.raises(ValueError, match="Under XLA the cache must keep its shape"):
        decode(sampler, growing_next, [[1]], 4, cache=cache)


def test_next_may_branch_in_python_on_a_tensor():
    def next(prompt, cache, index):
        if index < 2:  # noqa: SIM108
            token = 3
        else:
            token = 1
        return tf.one_hot([token], 4), None, cache

    assert decode(ks.GreedySampler(), next, [[2]], 2)[0] == [[[3, 1]]]


def test_the_callers_mode_wins():
    eager = []

    def next(prompt, cache, index):
        eager.append(tf.executing_eagerly())
        return toys.count_up()(prompt, cache, index)

    sampler = ks.GreedySampler(run_eagerly=True)
    tf.function(lambda: sampler(next, [[2, 0]], index=1))()
    model = type("EagerModel", (), {"run_eagerly": True})()
    ks.GreedySampler(jit_compile=True)(next, [[2, 0]], index=1, model=model)
    assert eager == [False, True]


def test_a_sampler_may_be_made_inside_a_trace():
    @tf.function
    def run(ids):
        return ks.TopKSampler(k=2, seed=1)(toys.constant(np.zeros(9)), ids, index=1)

    first, second = (array(run(tf.zeros((1, 40), "int32"))).tolist() for _ in range(2))
    assert set(first[0]) == {0, 1}
    assert first != second


def test_a_layer_may_build_itself_in_the_loop():
    layer = keras.layers.Embedding(6, 6, embeddings_initializer="identity")
    tokens = ks.GreedySampler()([3], lambda ids, mask: layer(ids), max_length=3)
    assert array(tokens).tolist() == [3, 3, 3]


def test_the_short_form_takes_ragged_prompts_in_a_graph():
    sampler = ks.BeamSampler(2)

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.int32)])
    def run(prompts):
        return sampler(
            prompts, lambda x, _: 9 * tf.one_hot(x + 1, 9), 4, end_token_id=7
        )

    assert run(tf.ragged.constant([[2], [1, 5]])).to_list() == [[2, 3, 4, 5], [1, 5, 6]]


def test_any_batch_size_runs_from_saved_model_and_tflite(tmp_path):
    sampler = ks.GreedySampler()
    folder = litert.save(
        lambda ids: {"out": sampler(toys.count_up(), ids, index=1)}, [ROWS], tmp_path
    )
    saved = tf.saved_model.load(folder)
    for run in (saved.serve, litert.convert(folder)):
        assert array(run(ids=[[2, 0, 0, 0]])["out"]).tolist() == [[2, 3, 4, 5]]
        both = run(ids=[[2, 0, 0, 0], [5, 0, 0, 0]])["out"]
        assert array(both).tolist() == [[2, 3, 4, 5], [5, 6, 7, 8]]


@pytest.mark.parametrize(
    "sampler",
    [
        *map(ks.get, NAMES),
        ks.RandomSampler(top_p=0.9, min_p=0.01, typical_p=0.8),
        ks.TopKSampler(**CONTROLS),
        ks.BeamSampler(**CONTROLS),
    ],
    ids=repr,
)
@pytest.mark.slow
@pytest.mark.turns(4)
def test_each_loop_converts_to_tflite_builtins(sampler, tmp_path):
    model = toys.Tables.random(600, scale=1.5)
    model.last[5] = np.nan
    model.last[:, 7] = np.nan

    def run(ids, seed):
        call = {"mask": ids > 0, "index": 1, "stop_token_ids": [1], "seed": seed}
        return vars(sampler.decode(model.next, ids, **call))

    signature = [
        tf.TensorSpec([None, 12], tf.int32, "ids"),
        tf.TensorSpec([None], tf.int32, "seed"),
    ]
    lite = litert.convert(litert.save(run, signature, tmp_path))
    ids = lay_out([[2], [3, 4, 9], [5]], 12)["prompt"]
    seed = np.int32([1, -2, 3])
    actual = lite(ids=ids, seed=seed)
    expected = run(ids, seed)
    assert actual["finish_reasons"][2] == ks.FinishReason.NO_TOKEN
    for name in ("token_ids", "lengths", "finish_reasons"):
        np.testing.assert_array_equal(actual[name], expected[name])
    np.testing.assert_allclose(actual["scores"][:2], expected["scores"][:2], atol=1e-3)


@pytest.mark.parametrize("int8", [False, True])
def test_bans_hold_in_tflite(int8, tmp_path):
    sampler = ks.GreedySampler(banned_token_ids=[i for i in range(2000) if i != 3])
    next = toys.constant(-np.arange(2000))
    folder = litert.save(
        lambda ids: {"out": sampler(next, ids, index=1)}, [ROWS], tmp_path
    )
    assert litert.convert(folder, int8)(ids=[[0] * 4])["out"].tolist() == [[0, 3, 3, 3]]


def test_controls_build_nothing_as_large_as_history_times_vocabulary():
    sampler = ks.TopPSampler(**CONTROLS)
    next = toys.constant(np.zeros(5000))
    function = tf.function(lambda: sampler(next, tf.zeros((2, 300), "int32"), index=1))
    definition = function.get_concrete_function().graph.as_graph_def(add_shapes=True)
    sizes = [
        np.prod([axis.size for axis in shape.dim])
        for inner in definition.library.function
        for node in inner.node_def
        for shape in node.attr["_output_shapes"].list.shape
    ]
    assert max(sizes) == 2 * 5000


def test_a_setting_left_off_adds_no_op():
    neutral = {"logit_bias": {}, "banned_sequences": [], "stop_sequences": []}
    plain = graph_of("greedy")
    assert sorted(op_types(trace(ks.GreedySampler(**neutral)))) == sorted(
        op_types(plain)
    )
    assert "ScatterNd" not in {node.op for node in inner_nodes(plain)}


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(3)
def test_100_prompt_lengths_take_at_most_8_compilations(traces):
    model = generator(family("llama")[0], jit_compile=False)
    for length in range(1, 1000, 10):
        model.generate([3] * length, max_new_tokens=2)
    list(model.stream([3], max_new_tokens=2))
    assert 0 < len(traces) <= 8


@pytest.mark.parametrize(
    ("num_queries", "bias_shape", "jit_compile"),
    [(512, (2, 1, 1), False), (512, (2, 3, 512), False), (5, (2, 1, 5), True)],
)
def test_attention_over_many_keys_is_the_formula(num_queries, bias_shape, jit_compile):
    rng = np.random.default_rng(0)
    queries = rng.standard_normal((2, 3, num_queries, 4), "float32")
    keys, values = rng.standard_normal((2, 2, 3, 2100, 4), "float32")
    bias = rng.standard_normal((*bias_shape, 2100), "float32")
    weights = np.exp(0.5 * queries @ keys.swapaxes(2, 3) + bias)
    expected = weights @ values / weights.sum(axis=-1, keepdims=True)
    attend = tf.function(backend.attend_live, jit_compile=jit_compile, autograph=False)
    actual = attend(queries, keys, values, bias, 0.5)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.skipif(
    tf.__version__.startswith("2.20."),
    reason="The XLA of TensorFlow 2.20 copies the cache with or without the barrier",
)
def test_a_compiled_loop_does_not_copy_the_kv_cache():
    def step(index, queries, cache):
        cache = backend.write_cache(cache, tf.reshape(queries, (1, 2, 1, 24)), index)
        keys = tf.reshape(cache, (1, 2, -1, 8))
        return index + 1, backend.attend(queries, keys, keys, 0.0, 1.0), cache

    @tf.function(jit_compile=True, autograph=False)
    def loop(count, *state):
        return tf.while_loop(lambda index, *_: index < count, step, (0, *state))

    arguments = tf.constant(9), tf.ones((1, 2, 3, 8)), tf.ones((1, 2, 100, 24))
    program = loop.experimental_get_compiler_ir(*arguments)("optimized_hlo")
    before_entry = program.partition("\nENTRY")[0]
    assert "dynamic-update-slice(" in before_entry
    assert not re.findall(r"f32\[1,2,100,24\]\S* copy\(", before_entry)
