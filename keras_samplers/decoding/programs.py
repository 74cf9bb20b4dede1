"""Compiled programs, kept by structure so that like samplers share them."""

import contextlib
import dataclasses
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from keras_samplers import backend
from keras_samplers._typing import Tree
from keras_samplers.backend import Mode
from keras_samplers.decoding.guards import Guard, Values, captured_values
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.logits.params import Layout, union

_MOST_SHAPES = 256  # For which a family remembers its layouts.


class Family:
    """The programs of one structure. They differ in form, shapes and layout.

    Attributes:
        guard: Watches the Python values that the traces took from the user's code.
        vocab_size: That of the user's function, once a trace has shown it.
        xla_shapes: The shapes for which the "auto" mode has chosen XLA.
    """

    def __init__(self, values: Values) -> None:
        self.guard = Guard(values)
        self.vocab_size: int | None = None
        self.xla_shapes: set[Hashable] = set()
        self._compiled: dict[Hashable, backend.Compiled] = {}
        self._layouts: dict[Hashable, list[Layout]] = {}
        self._lock = threading.Lock()

    def layout(self, call: Hashable, wanted: Layout) -> Layout:
        """The narrowest layout that serves `wanted` and is compiled for such a `call`.

        If there is none, the new one has all that the earlier ones had. So only a
        setting's first use compiles, and no new combination of settings does.
        """
        with self._lock:
            known = self._layouts[call] = self._layouts.pop(call, [])
            if len(self._layouts) > _MOST_SHAPES:
                del self._layouts[next(iter(self._layouts))]
            for layout in known:
                if layout == wanted or union([layout, wanted]) == layout:
                    return layout
            known.append(union([*known[-1:], wanted]))
            return known[-1]

    def compiled(self, form: Hashable) -> backend.Compiled:
        """The traces of the function that the caller knows as `form`."""
        return self._compiled.get(form) or self._compiled.setdefault(
            form, backend.Compiled()
        )


class Programs:
    """A `Family` for each structure.

    The user's functions, processors and hook count by identity. A trace holds the
    weights that they read, so a family is dropped as soon as one of them is.
    """

    def __init__(self) -> None:
        self._families: dict[Hashable, tuple[Family, list[Any]]] = {}

    def get(
        self, config: SearchConfig, structure: Hashable, *functions: Any
    ) -> "Program":
        key = structure, config_key(config), *map(_identity, functions)
        code = [
            x for x in (*functions, config.hook, *config.processors) if x is not None
        ]
        family, _ = self._families.get(key, (None, None))
        values = captured_values(code)
        if family is None or not family.guard.holds(values):
            family = Family(values)
            forget = functools.partial(_forget, weakref.ref(self), key)
            # Objects with `__slots__` may allow no weak reference.
            with contextlib.suppress(TypeError):
                self._families[key] = family, [_weak(x)(x, forget) for x in code]
        return Program(family, code)


@dataclasses.dataclass(frozen=True)
class Program:
    """A `Family` for the length of one call, with the user's code that it runs."""

    family: Family
    code: list[Any]

    def run(
        self, form: Hashable, mode: Mode, function: Callable[..., Tree], *args: Tree
    ) -> Tree:
        """`function(*args)`, which must do the same whenever `form` is the same."""

        def traced(*args: Tree) -> Tree:
            with self.family.guard.running(lambda: captured_values(self.code)):
                return function(*args)

        compiled = self.family.compiled(form)
        return compiled(mode, traced if self.code else function, *args)


def config_key(config: SearchConfig) -> Hashable:
    """Equal for equal configs. It keeps none of the user's objects alive."""
    if not config.runs_user_code:
        return config
    bare = dataclasses.replace(config, processors=(), hook=None)
    return bare, _identity(config.hook), *map(id, config.processors)


def _identity(function: Any) -> Hashable:
    # `x.f` is a new object each time.
    if inspect.ismethod(function):
        return id(function.__self__), function.__func__
    return id(function)


def _weak(function: Any) -> Any:
    return weakref.WeakMethod if inspect.ismethod(function) else weakref.ref


def _forget(programs: "weakref.ref[Programs]", key: Hashable, _: Any) -> None:
    if (alive := programs()) is not None:
        alive._families.pop(key, None)
