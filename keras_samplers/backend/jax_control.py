"""Tracing and control flow on JAX, for functions that use Keras variables.

We are not told which variables a user's function reads or assigns, so it is traced in
a scope that records them. The variables that it reads become arguments of the trace,
so their values are never stale. Those that it assigns become extra results.
"""

import functools
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import jax
import keras
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from keras_samplers.backend import defaults
from keras_samplers.backend.mode import Mode
from keras_samplers.backend.shapes import StaticShape
from keras_samplers.backend.traces import Traces
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.process.garbage import paused_collection

State = TypeVar("State")


def is_tracing() -> bool:
    return isinstance(jax.numpy.add(0, 0), jax.core.Tracer)


class _VariableRecorder(keras.StatelessScope):
    """A scope that records which variables are read and assigned.

    Reads pass through to the enclosing scope. Assignments stay inside this one.

    Attributes:
        read: Each variable that was read, with its value, by the variable's `id`.
        assigned: Each variable that was assigned, by its `id`.
        built_a_layer: Whether a variable was read that had no value yet.
    """

    def __init__(self, values: Iterable[tuple[keras.Variable, Tensor]] = ()) -> None:
        super().__init__(list(values))
        self.read: dict[int, tuple[keras.Variable, Tensor]] = {}
        self.assigned: dict[int, keras.Variable] = {}
        self.built_a_layer = False

    def get_current_value(self, variable: keras.Variable) -> Tensor:
        if (value := super().get_current_value(variable)) is not None:
            return value
        if id(variable) not in self.read:
            value = self._value_outside(variable)
            if value is None:
                # It gets its value when the outermost scope ends.
                self.built_a_layer = True
                return None
            if any(value is other for _, other in self.read.values()):
                with jax.ensure_compile_time_eval():
                    value = value.copy()  # Values are told apart by identity.
            self.read[id(variable)] = variable, value
        return self.read[id(variable)][1]

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        variable, _ = update
        self.assigned[id(variable)] = variable
        super().add_update(update)

    def _value_outside(self, variable: keras.Variable) -> Tensor | None:
        outer_scope = self.original_scope
        value = outer_scope.get_current_value(variable) if outer_scope else None
        return variable._value if value is None else value


class _JaxTrace:
    """A function, traced for the shapes of `args`.

    Leaves of `args` that are not arrays are built into the trace.

    Attributes:
        captured_shapes: The shapes of the arrays, other than variables, that the
            function captures.
    """

    def __init__(self, function: Callable[..., Tree], args: Tree, jit: bool) -> None:
        leaves, structure = jax.tree.flatten(args)

        def flat_function(*arrays: Tensor) -> Tree:
            remaining = iter(arrays)
            filled = [next(remaining) if _is_array(leaf) else leaf for leaf in leaves]
            outputs = function(*jax.tree.unflatten(structure, filled))
            assigned = recorder.assigned.values()
            return outputs, [recorder.get_current_value(v) for v in assigned]

        # A trace that builds a layer bakes its weights in, so then it is traced again.
        for _ in range(2):
            with _VariableRecorder() as recorder, paused_collection():
                # JAX caches traces by function, so each attempt needs a new one.
                trace = jax.make_jaxpr(lambda *x: flat_function(*x), return_shape=True)
                traced, shapes = trace(*_arrays(args))
            if not recorder.built_a_layer:
                break
        variables = {id(value): variable for variable, value in recorder.read.values()}
        # For each constant of the trace: the variable that it came from, or itself.
        self._sources = [variables.get(id(const), const) for const in traced.consts]
        self._assigned = list(recorder.assigned.values())
        self._output_structure = jax.tree.structure(shapes)
        self.captured_shapes: list[StaticShape] = [
            tuple(const.shape) for const in traced.consts if id(const) not in variables
        ]
        jaxpr = traced.jaxpr

        def run(constants: list[Tensor], arrays: list[Tensor]) -> list[Tensor]:
            return jaxpr_as_fun(ClosedJaxpr(jaxpr, constants))(*arrays)

        self._run = jax.jit(run) if jit else run
        if jit:  # Captured arrays go to the device now, so that no call copies them.
            self._sources = [
                source if isinstance(source, keras.Variable) else jax.device_put(source)
                for source in self._sources
            ]

    def __call__(self, *args: Tree) -> Tree:
        constants = [
            _stored_value(source) if isinstance(source, keras.Variable) else source
            for source in self._sources
        ]
        results = self._run(constants, _arrays(args))
        outputs, new_values = jax.tree.unflatten(self._output_structure, results)
        for variable, value in zip(self._assigned, new_values, strict=True):
            variable.assign(value)
        return outputs


def _stored_value(variable: keras.Variable) -> Tensor:
    """Returns a variable's value in its own dtype, whatever autocasting is in force."""
    value = variable.value
    # An unconditional cast of each weight would delay every call.
    return value if value.dtype == variable.dtype else value.astype(variable.dtype)


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array)


def _arrays(args: Tree) -> list[Tensor]:
    return [leaf for leaf in jax.tree.leaves(args) if _is_array(leaf)]


def _signature(args: Tree) -> Hashable:
    """Returns a key that is equal for all arguments that can share a trace."""
    leaves, structure = jax.tree.flatten(args)
    specs = ((leaf.shape, leaf.dtype) if _is_array(leaf) else leaf for leaf in leaves)
    return structure, *specs


def compiles(mode: Mode) -> bool:
    disabled = mode is Mode.EAGER or jax.config.values["jax_disable_jit"]
    return not disabled and not is_tracing()


class CompiledFunction:
    """The jitted traces of one function, for each set of shapes and Python values."""

    def __init__(self) -> None:
        self._traces = Traces()

    def __call__(self, mode: Mode, function: Callable[..., Tree], *args: Tree) -> Tree:
        if not compiles(mode):
            return function(*args)
        make_trace = functools.partial(_JaxTrace, function, args, jit=True)
        return self._traces.run(_signature(args), make_trace, *args)


def subroutine(
    function: Callable[..., Tree], inline: bool = False
) -> Callable[..., Tree]:
    traces: dict[Hashable, _JaxTrace] = {}

    def call(*args: Tree) -> Tree:
        if not is_tracing():
            return function(*args)
        if (key := _signature(args)) not in traces:
            traces[key] = _JaxTrace(function, args, jit=True)
        return traces[key](*args)

    return call


def output_shapes(function: Callable[[], Tree]) -> list[tuple[int, ...] | None]:
    with _VariableRecorder():
        leaves = keras.tree.flatten(jax.eval_shape(function))
    return [None if leaf is None else tuple(leaf.shape) for leaf in leaves]


def close_over(
    function: Callable[..., Tree], *args: Tree
) -> tuple[Callable[..., Tree], list[StaticShape]]:
    if not is_tracing():
        return function, []
    trace = _JaxTrace(function, args, jit=False)
    return trace, list(trace.captured_shapes)


def next_seed(generator: keras.random.SeedGenerator) -> Tensor:
    with keras.StatelessScope(initialize_variables=False) as probe:
        in_stateless_scope = probe.original_scope is not None
    if in_stateless_scope or not is_tracing():
        return generator.next()
    warnings.warn(
        "Inside `jax.jit` a sampler's seed state cannot advance, so every call draws "
        "the same numbers. Pass a `seed`, or map `sampler.variables` in a "
        "`StatelessScope`.",
        stacklevel=2,
    )
    with jax.ensure_compile_time_eval():
        return generator.next()


class _NewVariableAssigned(Exception):
    """Abandons a trace of a loop's body, so that the next can carry more variables."""


def while_loop(
    condition: Callable[[State], Tensor], body: Callable[[State], State], state: State
) -> State:
    """A `lax.while_loop` that also carries the variables that `body` assigns."""
    if not is_tracing():
        return defaults.while_loop(condition, body, state)
    carried: dict[int, keras.Variable] = {}

    def iterate(carry: tuple[State, list[Tensor]]) -> tuple[State, list[Tensor]]:
        old_state, values = carry
        with _VariableRecorder(zip(carried.values(), values, strict=True)) as recorder:
            new_state = body(old_state)
        if recorder.assigned.keys() - carried.keys():
            carried.update(recorder.assigned)
            raise _NewVariableAssigned
        _check_shapes(old_state, new_state)
        return new_state, [recorder.get_current_value(v) for v in carried.values()]

    while True:
        try:
            initial_values = [_stored_value(v) for v in carried.values()]
            # JAX caches traces by function, so each attempt needs new ones.
            final_state, final_values = jax.lax.while_loop(
                lambda carry: condition(carry[0]),
                lambda carry: iterate(carry),
                (state, initial_values),
            )
        except _NewVariableAssigned:
            continue
        for variable, value in zip(carried.values(), final_values, strict=True):
            variable.assign(value)
        return final_state


def _check_shapes(before: Tree, after: Tree) -> None:
    for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        if old.shape != new.shape:
            raise ValueError(
                "Under `jax.jit` the cache must keep its shape. Pad it to its final "
                "size, or pass `run_eagerly=True`. "
                f"Received: a cache that grew from {old.shape} to {new.shape}"
            )
