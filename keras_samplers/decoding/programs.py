"""Keeps compiled loops for as long as the user's functions that they call."""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from keras_samplers import backend
from keras_samplers._typing import Tree
from keras_samplers.decoding.method import Method

Form = Callable[..., Tree]
Function = Callable[..., Any]


class Programs:
    """The compiled forms of one method.

    A trace holds the weights that the user's functions read, so it must not outlive
    them.
    """

    def __init__(self, method: Method) -> None:
        self._method = method
        self._compiled: dict[Any, backend.Compiled] = {}

    def get(self, form: Form, *functions: Function | None) -> backend.Compiled:
        """`form(method, *functions, *args)`, as a function of `(mode, *args)`."""
        key = (form, *map(_identity, functions))
        if (compiled := self._compiled.get(key)) is not None:
            return compiled
        method = self._method
        forget = functools.partial(_forget, weakref.ref(self), key)
        try:
            references = [None if f is None else _weak(f)(f, forget) for f in functions]
        except TypeError:  # Objects with `__slots__` may not allow weak references.
            return backend.Compiled(functools.partial(form, method, *functions))
        compiled = backend.Compiled(
            lambda *args: form(method, *(r and r() for r in references), *args)
        )
        return self._compiled.setdefault(key, compiled)


def _identity(function: Function | None) -> Any:
    # `x.f` is a new object each time.
    if inspect.ismethod(function):
        return id(function.__self__), function.__func__
    return id(function)


def _weak(function: Function) -> Any:
    return weakref.WeakMethod if inspect.ismethod(function) else weakref.ref


def _forget(programs: "weakref.ref[Programs]", key: Any, _: Any) -> None:
    if (alive := programs()) is not None:
        alive._compiled.pop(key, None)
