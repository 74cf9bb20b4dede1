"""Tracing and compilation on TensorFlow."""

import contextlib
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

import tensorflow as tf

from keras_samplers.backend.mode import Mode
from keras_samplers.backend.shapes import StaticShape
from keras_samplers.backend.traces import Trace, Traces
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.process.garbage import paused_collection

Function = TypeVar("Function", bound=Callable[..., Tree])
T = TypeVar("T")

_thread = threading.local()


@contextlib.contextmanager
def pinned(device: str) -> Iterator[None]:
    """Runs this thread's work on `device`, with separate traces for that device."""
    _thread.device = device
    try:
        with tf.device(device):
            yield
    finally:
        _thread.device = None


def pinned_device() -> str | None:
    """The device to which this thread is `pinned`, if any."""
    return getattr(_thread, "device", None)


def is_tracing() -> bool:
    """Whether ops are being recorded into a program, instead of running at once."""
    return not tf.executing_eagerly()


def in_xla() -> bool:
    """Whether the current trace will be compiled by XLA."""
    return is_tracing() and tf.__internal__.get_enclosing_xla_context() is not None


def has_dynamic_shapes(mode: Mode | None = None) -> bool:
    """Whether a program for `mode` may have tensors whose sizes depend on its inputs.

    By default it asks about the current trace, and is false if there is none.
    """
    if mode is None:
        return is_tracing() and not in_xla()
    return mode is Mode.GRAPH and compiles(mode)


def outside_trace(create: Callable[[], T]) -> T:
    """Calls `create()` eagerly, even during a trace.

    It may then create variables, which a `tf.function` would refuse to do.
    """
    if not tf.inside_function():
        return create()
    # A trace belongs to its thread. `tf.init_scope` does not lift its ban on variables.
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(create).result()
    tf.compat.v1.add_to_collection("keras_samplers", result)  # Keeps it alive.
    return result


def has_accelerator() -> bool:
    """Whether the backend can use a device other than the CPU."""
    devices = tf.config.get_visible_devices()
    return any(device.device_type != "CPU" for device in devices)


def effective_mode(mode: Mode) -> Mode:
    """Returns `mode`, or `Mode.EAGER` if the backend runs all functions eagerly."""
    return Mode.EAGER if tf.config.functions_run_eagerly() else mode


def compiles(mode: Mode) -> bool:
    """Whether a `CompiledFunction` would run a compiled program of its own.

    In eager mode, and inside a caller's trace, it just calls the Python function.
    """
    return effective_mode(mode) is not Mode.EAGER and not is_tracing()


class CompiledFunction:
    """The traces of one function, for each set of shapes and Python arguments.

    Unlike a bare `tf.function` it keeps a bounded number of graphs, and is safe to call
    from several threads. The function is passed to each call, and is not kept alive.
    """

    def __init__(self) -> None:
        # TensorFlow never frees what XLA has compiled, so evicting that would leak.
        self._traces = {Mode.GRAPH: Traces(), Mode.XLA: Traces(math.inf)}

    def __call__(self, mode: Mode, function: Callable[..., Tree], *args: Tree) -> Tree:
        """Returns `function(*args)`, from a program that is compiled for `mode`."""
        if not compiles(mode):
            return function(*args)
        leaves = tf.nest.flatten(args)
        tensors = [leaf for leaf in leaves if isinstance(leaf, tf.Tensor)]
        signature = [
            (*leaf.shape, leaf.dtype.name) if isinstance(leaf, tf.Tensor) else leaf
            for leaf in leaves
        ]
        # A trace reads a mirrored variable on the device that it was made for.
        device = pinned_device()
        key = repr(tf.nest.pack_sequence_as(args, signature)), device
        jit_compile = mode is Mode.XLA
        return self._traces[mode].run(
            key, lambda: _trace(function, args, jit_compile, device), *tensors
        )


def _trace(
    function: Callable[..., Tree],
    args: Tree,
    jit_compile: bool | None,
    device: str | None = None,
) -> Trace:
    """Returns a concrete function that takes only the tensors among `args`.

    With `jit_compile=None` it is a subroutine that is never inlined into its caller.
    """
    specs = tf.nest.map_structure(_to_spec, args)
    leaves = tf.nest.flatten(specs)

    def flat_function(*tensors: Tensor) -> Tree:
        remaining = iter(tensors)
        filled = [next(remaining) if _is_spec(leaf) else leaf for leaf in leaves]
        with tf.device(device) if device else contextlib.nullcontext():
            return function(*tf.nest.pack_sequence_as(specs, filled))

    # A subroutine that is not inlined is also optimized, and lowered to XLA, only once.
    attributes = {"_noinline": True} if jit_compile is None else None
    traced = tf.function(
        flat_function,
        jit_compile=jit_compile,
        autograph=False,
        experimental_attributes=attributes,
    )
    with paused_collection():
        concrete = traced.get_concrete_function(*filter(_is_spec, leaves))
    # TensorFlow may keep `flat_function`, which must not keep `function` alive.
    function = None  # type: ignore[assignment]
    return concrete


def subroutine(function: Function, inline: bool = False) -> Function:
    """See `defaults.subroutine`."""
    traces: dict[Hashable, Trace] = {}

    def call(*args: Tree) -> Tree:
        if not is_tracing():
            return function(*args)
        specs = tf.nest.map_structure(_to_spec, args)
        if specs not in traces:
            traces[specs] = _trace(function, args, False if inline else None)
        leaves = tf.nest.flatten(args)
        return traces[specs](*(leaf for leaf in leaves if isinstance(leaf, tf.Tensor)))

    return cast(Function, call)


def output_shapes(function: Callable[[], Tree]) -> list[tuple[int, ...] | None]:
    """Returns the shape of each leaf of `function()`, without running it."""
    traced = tf.function(function, autograph=False).get_concrete_function()
    leaves = tf.nest.flatten(traced.structured_outputs)
    return [None if leaf is None else tuple(leaf.shape) for leaf in leaves]


def _to_spec(leaf: object) -> object:
    if isinstance(leaf, tf.Tensor):
        return tf.TensorSpec(leaf.shape, leaf.dtype)
    return leaf


def _is_spec(leaf: object) -> bool:
    return isinstance(leaf, tf.TensorSpec)


def without_autograph(function: Function) -> Function:
    """A decorator that keeps a caller's AutoGraph out of `function`.

    AutoGraph has nothing to convert in this package, and would slow tracing and bury
    our error messages.
    """
    return tf.autograph.experimental.do_not_convert(function)


def checked_lookups() -> contextlib.AbstractContextManager[object]:
    return tf.device("CPU")  # On a GPU, a gather beyond the end gives zeros.


def user_function(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Lets a user's `function` branch in Python on tensors, as in `tf.function`."""
    if not is_tracing():
        return function
    context = tf.__internal__.autograph.control_status_ctx()
    enabled = type(context)(type(context.status).ENABLED)
    return tf.__internal__.autograph.tf_convert(function, enabled)


def close_over(
    function: Callable[..., Tree], *args: Tree
) -> tuple[Callable[..., Tree], list[StaticShape]]:
    """Traces `function` for the shapes of `args`, so that calls need no new trace.

    Returns:
        The traced function, and the shapes of the tensors other than variables that it
        captures. Eager code is not traced, so there the list is empty.
    """
    if not is_tracing():
        return function, []
    specs = tf.nest.map_structure(_to_spec, args)
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    return traced, [
        (None,) if tensor.shape.rank is None else tuple(tensor.shape)
        for tensor, _ in traced.graph.captures
        if tensor.dtype != tf.resource
    ]
