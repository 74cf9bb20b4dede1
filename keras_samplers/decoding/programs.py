"""Keeps compiled loops for as long as the user's function that they call."""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from keras_samplers import backend
from keras_samplers._typing import Tree
from keras_samplers.decoding.method import Method

Form = Callable[..., Tree]


class Programs:
    """The compiled forms of one method.

    A trace holds the weights that the user's function reads, so it must not outlive
    that function.
    """

    def __init__(self, method: Method) -> None:
        self.method = method
        self._plain: dict[Form, backend.Compiled] = {}
        self._by_owner: dict[int, dict[Any, backend.Compiled]] = {}

    def plain(self, form: Form) -> backend.Compiled:
        """`form(method, *args)`."""
        compiled = backend.Compiled(functools.partial(form, self.method))
        return self._plain.setdefault(form, compiled)

    def around(self, form: Form, function: Callable[..., Any]) -> backend.Compiled:
        """`form(method, function, *args)`."""
        # `x.f` is a new object each time, so it is known by `x`.
        owner = function.__self__ if inspect.ismethod(function) else function
        unbound = function.__func__ if inspect.ismethod(function) else None
        try:
            reference = (weakref.WeakMethod if unbound else weakref.ref)(function)
        except TypeError:  # Objects with `__slots__` may not allow weak references.
            return backend.Compiled(functools.partial(form, self.method, function))
        if id(owner) not in self._by_owner:
            self._by_owner[id(owner)] = {}
            weakref.finalize(owner, _forget, weakref.ref(self), id(owner))
        compiled = backend.Compiled(lambda *args: form(self.method, reference(), *args))
        return self._by_owner[id(owner)].setdefault((form, unbound), compiled)


def _forget(reference: "weakref.ref[Programs]", key: int) -> None:
    if (programs := reference()) is not None:
        programs._by_owner.pop(key, None)
