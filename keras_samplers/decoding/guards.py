"""Notices when a Python value that a trace has built in is no longer the same."""

import contextlib
import functools
import inspect
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

Values = Mapping[Hashable, Any]  # The `fingerprint` of each value, by its place.

_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_MOST_ITEMS, _MOST_BYTES, _MOST_DEPTH = 256, 2**18, 2
_PLAIN_TYPES = {bool, int, float, str, type(None)}
# What `compile` and `fit` set on a model. No forward pass reads them.
_TRAINING = {"compiled", "history", "loss", "optimizer", "steps_per_execution"}
_TRAINING |= {"stop_evaluating", "stop_predicting", "stop_training", "sampler"}
_TRAINING |= {f"{x}_function" for x in ("generate", "predict", "test", "train")}


class Guard:
    """Compares values with those that there were when it was made.

    A value that running the code itself changes, such as a counter of its calls, says
    nothing about the trace, and is ignored from then on.
    """

    def __init__(self, values: Values) -> None:
        self._values = values
        self._ignored: frozenset[Hashable] = frozenset()

    def holds(self, now: Values) -> bool:
        return self._values == now or _changed(self._values, now) <= self._ignored

    @contextlib.contextmanager
    def running(self, read: Callable[[], Values]) -> Iterator[None]:
        """A scope in which the user's code runs. `read` gives the present values."""
        before = read()
        try:
            yield
        finally:
            if before != (after := read()):
                self._ignored |= _changed(before, after)


def _changed(old: Values, new: Values) -> set[Hashable]:
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


class _Identity:
    """Equal only for the same object, which it avoids keeping alive."""

    __slots__ = ("_id", "_reference")

    def __init__(self, value: Any) -> None:
        self._id = id(value)
        try:
            self._reference: Any = weakref.ref(value)
        except TypeError:
            self._reference = None

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, _Identity) or self._id != other._id:
            return False
        # The id of an object that is gone may have passed to another.
        return self._reference is None or self._reference() is other._reference()


def fingerprint(value: Any, depth: int = 0) -> Any:
    """Plain values and small arrays by content; all else by identity."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if type(value) in (list, tuple, dict):
        if len(value) > _MOST_ITEMS or depth == _MOST_DEPTH:
            return id(value), len(value)
        items = list(value.values() if isinstance(value, dict) else value)
        return [fingerprint(item, depth + 1) for item in items]
    if isinstance(value, np.ndarray) and value.nbytes <= _MOST_BYTES:
        return value.shape, zlib.crc32(value.tobytes())
    return _Identity(value)


def captured_values(code: Iterable[Any]) -> dict[Hashable, Any]:
    """What functions and callable objects read directly, besides their arguments."""
    values: dict[Hashable, Any] = {}
    for number, function in enumerate(code):
        captured = _captured(function)
        values |= {(number, name): fingerprint(x) for name, x in captured.items()}
        values |= layer_values(
            [getattr(function, "__self__", function), *captured.values()]
        )
    return values


def layer_values(objects: Iterable[Any]) -> dict[Hashable, Any]:
    """The makeup of the Keras layers among `objects`, and of all layers in them.

    That is which layers, variables and functions each holds, its dtype and its plain
    public attributes. A program reads the variables' values anew at each call.
    """
    values: dict[Hashable, Any] = {}
    pending = [x for x in objects if isinstance(x, keras.Layer)]
    while pending:
        layer = pending.pop()
        if (key := id(layer)) in values:
            continue
        cls = type(layer)
        values[key] = layer.name, id(cls), id(cls.call), layer.dtype_policy.name
        for name, value in list(vars(layer).items()):
            if type(value) in _PLAIN_TYPES:
                if name[0] != "_" and name not in _TRAINING:
                    values[key, name] = value
            elif isinstance(value, list):
                if value and isinstance(value[0], keras.Layer | keras.Variable):
                    values[key, name] = list(map(id, value))
                    pending += [x for x in value if isinstance(x, keras.Layer)]
            elif isinstance(value, keras.Layer):
                values[key, name] = id(value)
                pending.append(value)
            elif isinstance(value, keras.Variable) or (
                inspect.isroutine(value) and name not in _TRAINING
            ):
                values[key, name] = id(value)
    return values


def _captured(function: Any) -> dict[str, Any]:
    """Its closure and the globals that it names, or its object's public attributes."""
    if isinstance(function, functools.partial):
        return _captured(function.func)
    if not inspect.isfunction(function):
        owner = getattr(function, "__self__", function)
        if isinstance(owner, keras.Layer):
            return {}
        attributes = list(getattr(owner, "__dict__", {}).items())
        return {name: x for name, x in attributes if not name.startswith("_")}
    code, scope = function.__code__, function.__globals__
    found = {name: scope[name] for name in code.co_names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found
