"""Takes fingerprints of the Python values that some code can read.

The search starts at functions and layers. It goes through closures, defaults and
containers, and through those globals and attributes whose names occur in the code that
it has met. It runs none of that code.
"""

import array
import collections
import contextlib
import functools
import marshal
import sys
import types
import weakref
import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

import keras
import numpy as np

# The route from a root to a value, as nested pairs of a parent's place and a name.
Place = Hashable

_COMPARED_BY_EQUALITY = (int, str, bytes, type(None))
# Equality would confuse 0.0 with -0.0, and would never hold for NaN.
_COMPARED_BY_REPR = (float, complex, np.generic, range, slice)
_ARRAYS = (np.ndarray, bytearray, array.array)
_MAPPINGS = (dict, types.MappingProxyType, collections.UserDict, collections.ChainMap)
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque, collections.UserList)
# These bound the time of a search. What lies beyond them is compared by identity.
_MAX_VALUES = 2**12
_MAX_ARRAY_BYTES = 2**26
# A longer container of plain data gets one fingerprint, not one for each item.
_MAX_SEPARATE_ITEMS = 256

# Their objects are immutable, or are variables, which a program reads at each call.
_FRAMEWORKS = {"jax", "jaxlib", "keras", "keras_hub", "numpy", "tensorflow", "torch"}
_LIBRARIES = {*_FRAMEWORKS, *sys.stdlib_module_names, "keras_samplers"} - {"__main__"}
# Methods that Python, Keras or an adapter calls, although no user's code names them.
_IMPLICIT_METHODS = {"__call__", "__getattr__", "__getitem__", "__iter__"}
_IMPLICIT_METHODS |= {"call", "call_with_cache", "init_cache"}
_LAYER_PARTS = (keras.Layer, keras.Variable)
_FUNCTIONS = (types.FunctionType, types.MethodType, types.BuiltinFunctionType)
_SETTING_TYPES = {bool, int, float, str, type(None)}
# What `compile` and `fit` set on a model. No forward pass reads these.
_TRAINING_ATTRIBUTES = {
    "compiled",
    "generate_function",
    "history",
    "loss",
    "optimizer",
    "predict_function",
    "sampler",
    "steps_per_execution",
    "stop_evaluating",
    "stop_predicting",
    "stop_training",
    "test_function",
    "train_function",
}


class _Identity:
    """Stands for an object in comparisons. If it can, it does not keep it alive."""

    __slots__ = ("_id", "_reference")

    def __init__(self, value: object) -> None:
        self._id = id(value)
        self._reference: Callable[[], object]
        try:
            self._reference = weakref.ref(value)
        except TypeError:
            self._reference = lambda: value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Identity) or self._id != other._id:
            return False
        # The id of an object that is gone may have passed to another.
        return self._reference() is other._reference()


def take(roots: Iterable[object]) -> dict[Place, object]:
    """Returns a fingerprint of each value that `roots` can read, by its place.

    A fingerprint compares equal for as long as its value is unchanged. The values of
    Keras variables are not covered.
    """
    return _Search().run(roots)


def is_item_of(place: Place, sequences: Collection[Place]) -> bool:
    """Whether `place` is, or lies in, an item of one of the lists at `sequences`."""
    while isinstance(place, tuple):
        place, name = place
        if isinstance(name, int) and place in sequences:
            return True
    return False


class _Search:
    """One breadth-first search, so that the limits cut off only the remotest values."""

    def __init__(self) -> None:
        self._fingerprints: dict[Place, object] = {}
        self._pending: collections.deque[tuple[Place, object]] = collections.deque()
        # Holding each object keeps its id from passing to another during the search.
        self._visited: dict[int, tuple[Place, object]] = {}
        self._room = _MAX_VALUES
        self._names = set(_IMPLICIT_METHODS)
        # For each object, the attributes that no code has named so far.
        self._unnamed: list[tuple[Place, dict[str, object]]] = []

    def run(self, roots: Iterable[object]) -> dict[Place, object]:
        for number, root in enumerate(roots):
            self._pending.append((number, root))
            owner = getattr(root, "__self__", root)
            if not isinstance(owner, keras.Layer | types.FunctionType):
                self._names.update(x for x in _attributes(owner) if x[0] != "_")
        while self._pending:
            while self._pending:
                place, value = self._pending.popleft()
                self._fingerprints[place] = self._visit(place, value)
            for place, attributes in self._unnamed:
                names = sorted(self._names.intersection(attributes))
                self._pending += [((place, x), attributes.pop(x)) for x in names]
        return self._fingerprints

    def _visit(self, place: Place, value: Any) -> object:
        """Returns the fingerprint of `value` itself, and queues what it holds."""
        if isinstance(value, _COMPARED_BY_EQUALITY):
            return type(value), value
        if isinstance(value, _COMPARED_BY_REPR):
            return type(value), repr(value)
        if isinstance(value, keras.Layer):
            self._visit_layers(value)
            return id(value)
        if id(value) in self._visited:
            return "same as", self._visited[id(value)][0]
        self._visited[id(value)] = place, value
        if self._room <= 0:
            return _Identity(value)
        if isinstance(value, _ARRAYS):
            return self._visit_array(place, value)
        if isinstance(value, _MAPPINGS + _COLLECTIONS):
            self._watch_attributes(place, value)
            return self._visit_container(place, value)
        if isinstance(value, types.MethodType):  # Each lookup makes a new object.
            self._queue(place, {"function": value.__func__, "self": value.__self__})
            return types.MethodType
        if isinstance(value, types.FunctionType):
            self._visit_function(place, value)
        elif isinstance(value, functools.partial):
            self._queue(
                place, dict(enumerate((value.func, value.args, value.keywords)))
            )
        elif isinstance(value, staticmethod | classmethod):
            self._queue(place, {"function": value.__func__})
        elif isinstance(value, property):
            self._queue(place, {"function": value.fget})
        else:
            self._watch_attributes(place, value)
        return _Identity(value)

    def _queue(self, place: Place, children: Mapping[Any, object]) -> None:
        self._room -= len(children)
        self._pending += [((place, name), child) for name, child in children.items()]

    def _watch_attributes(self, place: Place, value: object) -> None:
        if attributes := _attributes(value):
            self._unnamed.append(((place, "."), attributes))

    def _visit_array(self, place: Place, value: Any) -> object:
        values = np.asarray(value)
        if values.nbytes > _MAX_ARRAY_BYTES:
            return _Identity(value)
        if values.dtype.hasobject:
            return values.shape, self._visit_container(place, values.ravel().tolist())
        return values.shape, values.dtype, zlib.crc32(values.tobytes())

    def _visit_container(self, place: Place, container: Collection[Any]) -> object:
        is_mapping = isinstance(container, _MAPPINGS)
        if len(container) > _MAX_SEPARATE_ITEMS:
            copy = dict(container) if is_mapping else list(container)
            # Unlike later formats, version 2 does not depend on reference counts.
            with contextlib.suppress(ValueError):  # It holds more than plain data.
                return type(container), zlib.crc32(marshal.dumps(copy, 2))
            if len(container) > self._room:
                return _Identity(container), len(container)
        items = list(container)
        if isinstance(container, _MAPPINGS):
            self._queue(place, {"keys": items})
            self._queue((place, "values"), _by_key(container))
        else:
            self._queue(place, dict(enumerate(items)))
        return type(container), len(items)

    def _visit_function(self, place: Place, function: types.FunctionType) -> None:
        code = function.__code__
        values: dict[str, object] = {}
        if _package(function.__globals__.get("__name__")) not in _LIBRARIES:
            names = _names_in(code)
            self._names.update(names)
            scope = function.__globals__
            values = {name: scope[name] for name in names if name in scope}
            values[" code"] = code
            values[" defaults"] = function.__defaults__
            values[" keyword defaults"] = function.__kwdefaults__
            self._watch_attributes(place, function)
        cells = function.__closure__ or ()
        for name, cell in zip(code.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                values[name] = cell.cell_contents
        self._queue(place, values)

    def _visit_layers(self, outermost: keras.Layer) -> None:
        """Covers the settings of layers, and the layers and variables that they hold.

        A model has thousands of these, so they take a shorter way than other values.
        Their places begin at the id of their layer.
        """
        fingerprints = self._fingerprints
        layers = [outermost]
        while layers:
            layer = layers.pop()
            place = "layer", id(layer)
            if place in fingerprints:
                continue
            cls = type(layer)
            policy = layer.dtype_policy.name
            fingerprints[place] = layer.name, id(cls), id(cls.call), policy
            if _package(cls.__module__) not in _LIBRARIES:
                self._watch_attributes(place, layer)
            for name, value in list(vars(layer).items()):
                if name in _TRAINING_ATTRIBUTES and not isinstance(value, keras.Layer):
                    continue
                if type(value) in _SETTING_TYPES:
                    if name[0] != "_":
                        fingerprints[place, name] = repr(value)
                elif isinstance(value, list):
                    if value and isinstance(value[0], _LAYER_PARTS):
                        fingerprints[place, name] = list(map(id, value))
                        layers += [x for x in value if isinstance(x, keras.Layer)]
                elif isinstance(value, _LAYER_PARTS):
                    fingerprints[place, name] = id(value)
                    if isinstance(value, keras.Layer):
                        layers.append(value)
                elif isinstance(value, functools.partial):
                    self._queue((place, "functions"), {name: value})
                elif isinstance(value, _FUNCTIONS):
                    fingerprints[place, name] = id(value)
                    if _package(getattr(value, "__module__", None)) not in _LIBRARIES:
                        self._queue((place, "functions"), {name: value})


def _by_key(mapping: Mapping[Any, object]) -> dict[Hashable, object]:
    """The values by their keys, without keeping a key alive that is not plain data."""
    return {
        key if isinstance(key, _COMPARED_BY_EQUALITY) else (number,): value
        for number, (key, value) in enumerate(list(mapping.items()))
    }


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that `code` may read, also by `getattr`."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):  # A lambda or a comprehension.
            names += _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            names.append(constant)
    return tuple(names)


def _attributes(value: object) -> dict[str, object]:
    """An object's attributes, with those of its classes that are not a library's."""
    if isinstance(value, types.ModuleType):
        return {} if _package(value.__name__) in _LIBRARIES else dict(vars(value))
    cls = value if isinstance(value, type) else type(value)
    if _package(cls.__module__) in _FRAMEWORKS:
        return {}
    attributes: dict[str, object] = {}
    for base in reversed(cls.__mro__):
        if _package(base.__module__) not in _LIBRARIES:
            attributes |= vars(base)
    if value is cls:
        return attributes
    for name, attribute in attributes.items():
        if isinstance(attribute, types.MemberDescriptorType):  # One of `__slots__`.
            attributes[name] = getattr(value, name, None)
    if cls.__dictoffset__:
        attributes |= vars(value)
    return attributes
