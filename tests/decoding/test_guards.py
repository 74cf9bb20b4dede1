"""A guard fails after any change of what a function reads, and holds without one."""

import array
import collections
import dataclasses
import functools
import types

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.decoding.guards import Guard, captured_values
from tests.support import decode

BIAS = 1.0
Pair = collections.namedtuple("Pair", "bias token")


@dataclasses.dataclass(slots=True)
class Slots:
    bias: float


class Scorer:
    scale = 1.0

    def __init__(self):
        self._offset = 0.0

    @property
    def offset(self):
        return self._offset

    def __call__(self):
        return self.scale + self.offset


class BiasLayer(keras.Layer):
    def __init__(self):
        super().__init__()
        self.biases = {3: 5.0}
        self.table = np.zeros(3)
        self._scale = 1.0
        self.flag = 1

    def call(self, x):
        return x * self._scale + self.table + self.biases[3] + BIAS


def assert_notices(function, change):
    guard = Guard(captured_values([function]))
    assert guard.holds(captured_values([function]))
    change()
    assert not guard.holds(captured_values([function]))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({3: 5.0}, {7: 5.0}),
        ({1: 5.0}, {True: 5.0}),
        ({(1, 2): 5.0}, {(1, 3): 5.0}),
        ({3: 5.0, 7: 5.0}, {7: 5.0, 3: 5.0}),
        ([5.0], {0: 5.0}),
        ([1, 2], (1, 2)),
        (1, True),
        (1, 1.0),
        (0.0, -0.0),
        (float("nan"), 0.0),
        (np.float32(1), np.float64(1)),
        (np.zeros(2, "int32"), np.zeros(2, "float32")),
        (np.zeros((2, 3)), np.zeros((3, 2))),
        ([1] * 999, [1] * 998 + [True]),
        (Pair(1.0, 2), Pair(1.0, 3)),
        (range(3), range(4)),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_value_that_is_replaced(old, new):
    value = old

    def change():
        nonlocal value
        value = new

    assert_notices(lambda: value, change)


def set_item(*keys):
    def change(container):
        for key in keys[:-1]:
            container = container[key]
        container[keys[-1]] = 9

    return change


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ({3}, lambda x: (x.clear(), x.add(7))),
        ({"a": [{"b": [[1]]}]}, set_item("a", 0, "b", 0, 0)),
        (list(range(9999)), set_item(5000)),
        (dict.fromkeys(range(9999), 0.0), set_item(5000)),
        ([[i] for i in range(9999)], set_item(5000, 0)),
        ([Pair([i], 0) for i in range(300)], set_item(299, 0, 0)),
        (collections.OrderedDict(a=1, b=2), lambda x: x.move_to_end("a")),
        (collections.defaultdict(float), set_item(3)),
        (collections.UserDict(a=1), set_item("a")),
        (collections.deque([1]), set_item(0)),
        (np.zeros(200_000, "float32"), set_item(100_000)),
        (np.array([[1], None], object), set_item(0, 0)),
        (bytearray(2), set_item(1)),
        (array.array("f", [0]), set_item(0)),
        (types.SimpleNamespace(bias=[1.0]), lambda x: x.bias.append(2.0)),
        (Slots(1.0), lambda x: setattr(x, "bias", 2.0)),
        (types.ModuleType("config"), lambda x: setattr(x, "bias", 2.0)),
        (Scorer(), lambda x: setattr(x, "_offset", 2.0)),
        ([keras.layers.Dropout(0.1)], lambda x: setattr(x[0], "rate", 0.2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_changes_in_place(value, change):
    assert_notices(lambda: (value, value.bias), lambda: change(value))


def read_bias():
    return BIAS


@pytest.mark.parametrize(
    "function",
    [
        lambda: [BIAS for _ in range(2)],
        lambda: read_bias(),
        functools.partial(read_bias),
        BiasLayer(),
        keras.layers.Lambda(lambda x: x + BIAS),
    ],
    ids=["comprehension", "helper", "partial", "layer", "lambda layer"],
)
def test_a_global_that_is_read_indirectly(function, monkeypatch):
    assert_notices(function, lambda: monkeypatch.setitem(globals(), "BIAS", 2.0))


@pytest.mark.parametrize(
    "bind",
    [
        lambda table: lambda bias=table: bias,
        lambda table: lambda *, bias=table: bias,
        lambda table: functools.partial(max, table),
        lambda table: functools.partial(max, default=table),
    ],
    ids=["default", "keyword default", "partial argument", "partial keyword"],
)
def test_a_bound_argument(bind):
    table = [1.0]
    assert_notices(bind(table), lambda: table.append(2.0))


def test_the_attributes_of_a_callable_object_and_of_its_class(monkeypatch):
    scorer = Scorer()
    assert_notices(scorer, lambda: setattr(scorer, "_offset", 2.0))
    assert_notices(scorer.__call__, lambda: monkeypatch.setattr(Scorer, "scale", 2.0))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.biases.update({3: 6.0}),
        lambda layer: layer.table.fill(1),
        lambda layer: setattr(layer, "_scale", 2.0),
        lambda layer: setattr(layer, "flag", True),
    ],
    ids=["dict", "array", "private", "1 to True"],
)
def test_a_layer_inside_a_model(change):
    layer = BiasLayer()
    assert_notices(keras.Sequential([layer]), lambda: change(layer))


def test_what_no_trace_depends_on_may_change():
    config = types.SimpleNamespace(bias=keras.Variable(1.0), notes=[], ids=[1, 2])
    config.ids.append(config)

    def function():
        return config.bias, config.ids

    guard = Guard(captured_values([function]))
    config.bias.assign(2.0)
    config.notes.append("unread")
    config.ids = [1, 2, config]
    assert guard.holds(captured_values([function]))


def test_a_counter_does_not_hide_its_neighbours():
    state = {"calls": 0, "bias": 1.0}

    def function():
        state["calls"] += 1

    read = functools.partial(captured_values, [function])
    guard = Guard(read())
    with guard.running(read):
        function()
    state["calls"] = 7
    assert guard.holds(read())
    state["bias"] = 2.0
    assert not guard.holds(read())


def test_a_function_follows_the_keys_of_its_dict():
    biases = {3: 5.0}

    def next(prompt, cache, index):
        logits = [[biases.get(token, 0.0) for token in range(8)]]
        return keras.ops.convert_to_tensor(logits), None, cache

    assert decode(ks.GreedySampler(), next, [[0]], 1)[0] == [[[3]]]
    biases = {7: 5.0}
    assert decode(ks.GreedySampler(), next, [[0]], 1)[0] == [[[7]]]
