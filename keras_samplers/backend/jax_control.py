"""Tracing and control flow on JAX, for functions that use Keras variables.

Nobody tells us which variables a user's function reads or assigns, so a trace runs
in a scope that takes note. Those it read become arguments, and so are never stale;
those it assigned become results.
"""

import functools
import warnings
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import keras
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from keras_samplers._garbage import paused_collection
from keras_samplers._typing import Tensor, Tree
from keras_samplers.backend import defaults
from keras_samplers.backend.mode import Mode
from keras_samplers.backend.traces import Traces

State = TypeVar("State")


def is_tracing() -> bool:
    return isinstance(jax.numpy.add(0, 0), jax.core.Tracer)


class _Watch(keras.StatelessScope):
    """Lets reads through to the scope around it, and holds back assignments."""

    def __init__(self, values: Any = ()) -> None:
        super().__init__(list(values))
        self.read: dict[int, tuple[keras.Variable, Tensor]] = {}
        self.assigned: dict[int, keras.Variable] = {}
        self.built_any = False

    def get_current_value(self, variable: keras.Variable) -> Tensor:
        if (value := super().get_current_value(variable)) is not None:
            return value
        if id(variable) not in self.read:
            outer = self.original_scope
            value = outer.get_current_value(variable) if outer else None
            if (value := variable._value if value is None else value) is None:
                # It gets its value when the outermost scope ends.
                self.built_any = True
                return None
            if any(value is other for _, other in self.read.values()):
                with jax.ensure_compile_time_eval():
                    value = value.copy()  # Values are told apart by identity.
            self.read[id(variable)] = variable, value
        return self.read[id(variable)][1]

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        self.assigned[id(update[0])] = update[0]
        super().add_update(update)


class _Trace:
    """`function` for arguments like `args`. Leaves that are not arrays are fixed."""

    def __init__(self, function: Callable[..., Tree], args: Tree, jit: bool) -> None:
        leaves, structure = jax.tree.flatten(args)

        def flat(*arrays: Tensor) -> Tree:
            remaining = iter(arrays)
            filled = [next(remaining) if _is_array(x) else x for x in leaves]
            outputs = function(*jax.tree.unflatten(structure, filled))
            return outputs, [
                watch.get_current_value(v) for v in watch.assigned.values()
            ]

        # Again if the first trace built a layer, whose weights it has baked in.
        for _ in range(2):
            with _Watch() as watch, paused_collection():
                traced, shapes = jax.make_jaxpr(lambda *x: flat(*x), return_shape=True)(
                    *_arrays(args)
                )
            if not watch.built_any:
                break
        owners = {id(value): variable for variable, value in watch.read.values()}
        self._sources = [owners.get(id(x), x) for x in traced.consts]
        self._assigned = list(watch.assigned.values())
        self._outputs = jax.tree.structure(shapes)
        self.captured = [tuple(x.shape) for x in traced.consts if id(x) not in owners]
        jaxpr = traced.jaxpr

        def run(values: list[Tensor], arrays: list[Tensor]) -> list[Tensor]:
            return jaxpr_as_fun(ClosedJaxpr(jaxpr, values))(*arrays)

        self._run = jax.jit(run) if jit else run
        if jit:  # So that no call copies them to the device again.
            self._sources = [
                x if isinstance(x, keras.Variable) else jax.device_put(x)
                for x in self._sources
            ]

    def __call__(self, *args: Tree) -> Tree:
        values = [
            _stored(x) if isinstance(x, keras.Variable) else x for x in self._sources
        ]
        outputs, updates = jax.tree.unflatten(
            self._outputs, self._run(values, _arrays(args))
        )
        for variable, value in zip(self._assigned, updates, strict=True):
            variable.assign(value)
        return outputs


def _stored(variable: keras.Variable) -> Tensor:
    value = variable.value  # A cast of each weight would delay every call.
    return value if value.dtype == variable.dtype else value.astype(variable.dtype)


def _is_array(x: Any) -> bool:
    return isinstance(x, jax.Array)


def _arrays(args: Tree) -> list[Tensor]:
    return [x for x in jax.tree.leaves(args) if _is_array(x)]


def compiles(mode: Mode) -> bool:
    disabled = mode is Mode.EAGER or jax.config.values["jax_disable_jit"]
    return not disabled and not is_tracing()


class Compiled:
    def __init__(self) -> None:
        self._traces = Traces()

    def __call__(self, mode: Mode, function: Callable[..., Tree], *args: Tree) -> Tree:
        if not compiles(mode):
            return function(*args)
        trace = functools.partial(_Trace, function, args, jit=True)
        return self._traces.run(_outline(args), trace, *args)


def subroutine(
    function: Callable[..., Tree], inline: bool = False
) -> Callable[..., Tree]:
    traces: dict[Any, _Trace] = {}

    def call(*args: Tree) -> Tree:
        if not is_tracing():
            return function(*args)
        if (key := _outline(args)) not in traces:
            traces[key] = _Trace(function, args, jit=True)
        return traces[key](*args)

    return call


def _outline(args: Tree) -> Hashable:
    leaves, structure = jax.tree.flatten(args)
    return structure, *((x.shape, x.dtype) if _is_array(x) else x for x in leaves)


def output_shapes(function: Callable[[], Tree]) -> list[tuple[int, ...] | None]:
    with _Watch():
        leaves = keras.tree.flatten(jax.eval_shape(function))
    return [None if x is None else tuple(x.shape) for x in leaves]


def close_over(
    function: Callable[..., Tree], *args: Tree
) -> tuple[Callable[..., Tree], list[tuple[int | None, ...]]]:
    if not is_tracing():
        return function, []
    trace = _Trace(function, args, jit=False)
    return trace, list(trace.captured)


def next_seed(generator: Any) -> Tensor:
    with keras.StatelessScope(initialize_variables=False) as probe:
        stateless = probe.original_scope is not None
    if stateless or not is_tracing():
        return generator.next()
    warnings.warn(
        "Inside `jax.jit` a sampler's seed state cannot advance, so every call draws "
        "the same numbers. Pass a `seed`, or map `sampler.variables` in a "
        "`StatelessScope`.",
        stacklevel=2,
    )
    with jax.ensure_compile_time_eval():
        return generator.next()


class _MoreState(Exception):
    """Abandons a trace of the loop's body, to carry more variables in the next."""


def while_loop(
    condition: Callable[[State], Tensor], body: Callable[[State], State], state: State
) -> State:
    if not is_tracing():
        return defaults.while_loop(condition, body, state)
    carried: dict[int, keras.Variable] = {}

    def turn(both: tuple[State, list[Tensor]]) -> tuple[State, list[Tensor]]:
        with _Watch(zip(carried.values(), both[1], strict=True)) as watch:
            after = body(both[0])
        if watch.assigned.keys() - carried.keys():
            carried.update(watch.assigned)
            raise _MoreState
        _check_shapes(both[0], after)
        return after, [watch.get_current_value(v) for v in carried.values()]

    while True:
        try:
            first = state, [_stored(v) for v in carried.values()]
            last, values = jax.lax.while_loop(
                lambda x: condition(x[0]), lambda x: turn(x), first
            )
        except _MoreState:
            continue
        for variable, value in zip(carried.values(), values, strict=True):
            variable.assign(value)
        return last


def _check_shapes(before: Tree, after: Tree) -> None:
    for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        if old.shape != new.shape:
            raise ValueError(
                "Under `jax.jit` the cache must keep its shape. Pad it to its final "
                "size, or pass `run_eagerly=True`. "
                f"Received: a cache that grew from {old.shape} to {new.shape}"
            )
