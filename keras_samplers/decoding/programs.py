"""A cache of compiled programs, in which samplers that differ in numbers share one."""

import contextlib
import dataclasses
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Hashable

from keras_samplers import backend
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tree
from keras_samplers.decoding.guards import Fingerprints, Guard, captured_values
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.logits.params import Layout, union

_MAX_CALL_KEYS = 256  # How many kinds of call a family remembers the layouts of.


class ProgramFamily:
    """The compiled programs for one search config and one set of user functions.

    They differ in their form (which function was compiled), in their input shapes, and
    in the layout of their params.

    Args:
        captured: The Python values that the user's code reads.

    Attributes:
        guard: Watches the Python values that the traces took from the user's code.
        vocab_size: The vocabulary size of the user's function, once it has been traced.
        xla_shapes: The shapes for which the "auto" mode has chosen XLA.
    """

    def __init__(self, captured: Fingerprints) -> None:
        self.guard = Guard(captured)
        self.vocab_size: int | None = None
        self.xla_shapes: set[Hashable] = set()
        self._compiled: dict[Hashable, backend.CompiledFunction] = {}
        self._layouts: dict[Hashable, list[Layout]] = {}
        self._lock = threading.Lock()

    def layout(self, call_key: Hashable, wanted: Layout) -> Layout:
        """Returns the narrowest layout that serves `wanted` and is already compiled.

        If there is none, it makes one that also covers all the earlier ones. So only
        the first use of a setting compiles, and a new combination of settings does not.

        Args:
            call_key: Equal for calls that could share a program, such as those with
                the same form, mode and shapes.
            wanted: The layout that the call's sampler needs.
        """
        with self._lock:
            # Reinserting the key puts the least recently used one first.
            layouts = self._layouts.pop(call_key, [])
            self._layouts[call_key] = layouts
            if len(self._layouts) > _MAX_CALL_KEYS:
                del self._layouts[next(iter(self._layouts))]
            for layout in layouts:
                if layout == wanted or union([layout, wanted]) == layout:
                    return layout
            layouts.append(union([*layouts[-1:], wanted]))
            return layouts[-1]

    def compiled(self, form: Hashable) -> backend.CompiledFunction:
        """Returns the traces of the function that the caller names `form`."""
        if form in self._compiled:
            return self._compiled[form]
        return self._compiled.setdefault(form, backend.CompiledFunction())


@dataclasses.dataclass(frozen=True)
class Program:
    """One call's handle on a `ProgramFamily`.

    Attributes:
        family: The compiled programs.
        user_code: The user's functions, hook and processors that they run. Only this
            handle keeps them alive.
    """

    family: ProgramFamily
    user_code: list[object]

    def run(
        self, form: Hashable, mode: Mode, function: Callable[..., Tree], *args: Tree
    ) -> Tree:
        """Runs `function(*args)` in `mode`, and compiles it if it is new.

        Programs are looked up by `form`, so calls with an equal `form` must pass
        functions that do the same.
        """

        def guarded(*args: Tree) -> Tree:
            with self.family.guard.running(lambda: captured_values(self.user_code)):
                return function(*args)

        compiled = self.family.compiled(form)
        return compiled(mode, guarded if self.user_code else function, *args)


class Programs:
    """A cache that holds a `ProgramFamily` for each kind of search.

    The user's functions, processors and hook are part of the key, by identity. A trace
    holds the weights that they read, so a family is dropped as soon as one of them is
    garbage collected.
    """

    def __init__(self) -> None:
        # Each family is stored with the weak references whose callbacks drop it.
        self._families: dict[Hashable, tuple[ProgramFamily, list[object]]] = {}

    def get(
        self, config: SearchConfig, structure: Hashable, *functions: object
    ) -> Program:
        """Returns the programs for a call. Those that have gone stale are replaced.

        Args:
            config: The algorithm.
            structure: Whatever else tells programs apart, as `Strategy.structure` does.
            functions: The user's functions that the programs call. Some may be `None`.
        """
        key = structure, config_key(config), *map(_identity, functions)
        callables = (*functions, config.hook, *config.processors)
        user_code = [function for function in callables if function is not None]
        family, _ = self._families.get(key, (None, None))
        captured = captured_values(user_code)
        if family is None or not family.guard.holds(captured):
            family = ProgramFamily(captured)
            forget = functools.partial(_forget, weakref.ref(self), key)
            # Objects with `__slots__` may allow no weak reference.
            with contextlib.suppress(TypeError):
                references = [_weak_reference(code, forget) for code in user_code]
                self._families[key] = family, references
        return Program(family, user_code)


def config_key(config: SearchConfig) -> Hashable:
    """Returns a key that is equal for equal configs, and keeps no user object alive."""
    if not config.runs_user_code:
        return config
    bare = dataclasses.replace(config, processors=(), hook=None)
    return bare, _identity(config.hook), *map(id, config.processors)


def _identity(function: object) -> Hashable:
    # Each lookup of a bound method makes a new object.
    if inspect.ismethod(function):
        return id(function.__self__), function.__func__
    return id(function)


def _weak_reference(function: object, on_collect: Callable[[object], None]) -> object:
    if inspect.ismethod(function):
        return weakref.WeakMethod(function, on_collect)
    return weakref.ref(function, on_collect)


def _forget(reference: "weakref.ref[Programs]", key: Hashable, _: object) -> None:
    if (programs := reference()) is not None:
        programs._families.pop(key, None)
