"""Tracing, compilation and control flow on TensorFlow."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import tensorflow as tf

from keras_samplers._garbage import paused_collection
from keras_samplers._typing import Tensor, Tree
from keras_samplers.backend.mode import Mode
from keras_samplers.backend.traces import Traces

Function = TypeVar("Function", bound=Callable[..., Any])
State = TypeVar("State")


_thread = threading.local()


@contextlib.contextmanager
def pinned(device: str) -> Iterator[None]:
    """Runs this thread's work on `device`, with traces of its own."""
    _thread.device = device
    try:
        with tf.device(device):
            yield
    finally:
        _thread.device = None


def is_tracing() -> bool:
    return not tf.executing_eagerly()


def in_xla() -> bool:
    return is_tracing() and tf.__internal__.get_enclosing_xla_context() is not None


def outside_trace(make: Callable[[], State]) -> State:
    """Makes an object with variables, which a `tf.function` would refuse to."""
    if not tf.inside_function():
        return make()
    # A trace belongs to its thread; `tf.init_scope` does not lift its ban.
    with ThreadPoolExecutor(1) as pool:
        made = pool.submit(make).result()
    tf.compat.v1.add_to_collection("keras_samplers", made)  # Keeps it alive.
    return made


def has_accelerator() -> bool:
    return any(x.device_type != "CPU" for x in tf.config.get_visible_devices())


def effective_mode(mode: Mode) -> Mode:
    return Mode.EAGER if tf.config.functions_run_eagerly() else mode


def compiles(mode: Mode) -> bool:
    """Whether `Compiled` runs a program of its own, and not simply the function."""
    return effective_mode(mode) is not Mode.EAGER and not is_tracing()


class Compiled:
    """The traces of one function, for each set of shapes and Python arguments.

    Unlike a bare `tf.function` it keeps a bounded number of graphs, and is safe to call
    from several threads. Each call brings the function, which is not kept alive.
    """

    def __init__(self) -> None:
        # TensorFlow never frees what XLA has compiled, so forgetting that would leak.
        self._traces = {Mode.GRAPH: Traces(), Mode.XLA: Traces(math.inf)}

    def __call__(self, mode: Mode, function: Callable[..., Tree], *args: Tree) -> Tree:
        if not compiles(mode):
            return function(*args)
        leaves = tf.nest.flatten(args)
        tensors = [x for x in leaves if isinstance(x, tf.Tensor)]
        outline = [
            (*x.shape, x.dtype.name) if isinstance(x, tf.Tensor) else x for x in leaves
        ]
        # A trace reads a mirrored variable on the device that it was made for.
        device = getattr(_thread, "device", None)
        key = repr(tf.nest.pack_sequence_as(args, outline)), device
        traces = self._traces[mode]
        xla = mode is Mode.XLA
        return traces.run(key, lambda: _trace(function, args, xla, device), *tensors)


def _trace(
    function: Any, args: Tree, xla: bool | None = None, device: str | None = None
) -> Any:
    """A concrete function of the tensors among `args`. `xla=None` is a subroutine."""
    specs = tf.nest.map_structure(_spec, args)
    leaves = tf.nest.flatten(specs)

    def flat(*tensors: Tensor) -> Tree:
        remaining = iter(tensors)
        filled = [next(remaining) if _is_spec(x) else x for x in leaves]
        with tf.device(device) if device else contextlib.nullcontext():
            return function(*tf.nest.pack_sequence_as(specs, filled))

    # A subroutine that stays one is also optimized, and lowered to XLA, only once.
    attributes = {"_noinline": True} if xla is None else None
    traced = tf.function(
        flat, jit_compile=xla, autograph=False, experimental_attributes=attributes
    )
    with paused_collection():
        concrete = traced.get_concrete_function(*filter(_is_spec, leaves))
    function = None  # In case TensorFlow keeps `flat`.
    return concrete


def subroutine(function: Function, inline: bool = False) -> Function:
    traces: dict[Any, Any] = {}

    def call(*args: Tree) -> Tree:
        if not is_tracing():
            return function(*args)
        specs = tf.nest.map_structure(_spec, args)
        if specs not in traces:
            traces[specs] = _trace(function, args, False if inline else None)
        tensors = (x for x in tf.nest.flatten(args) if isinstance(x, tf.Tensor))
        return traces[specs](*tensors)

    return cast(Function, call)


def output_shapes(function: Callable[[], Tree]) -> list[tuple[int, ...] | None]:
    """The shape of each leaf that `function` would return, found without running it."""
    traced = tf.function(function, autograph=False).get_concrete_function()
    leaves = tf.nest.flatten(traced.structured_outputs)
    return [None if x is None else tuple(x.shape) for x in leaves]


def _spec(x: Any) -> Any:
    return tf.TensorSpec(x.shape, x.dtype) if isinstance(x, tf.Tensor) else x


def _is_spec(x: Any) -> bool:
    return isinstance(x, tf.TensorSpec)


def untouched(function: Function) -> Function:
    """Keeps a caller's AutoGraph out of `function`.

    It has nothing to convert in this package, and would slow tracing and bury our
    error messages.
    """
    return tf.autograph.experimental.do_not_convert(function)


def user_function(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Lets `function` use Python control flow on tensors, as in `tf.function`."""
    if not is_tracing():
        return function
    context = tf.__internal__.autograph.control_status_ctx()
    enabled = type(context)(type(context.status).ENABLED)
    return tf.__internal__.autograph.tf_convert(function, enabled)


def close_over(
    function: Callable[..., Tree], *args: Tree
) -> tuple[Callable[..., Tree], list[tuple[int | None, ...]]]:
    """Traces `function` for arguments like `args`, to be called without a retrace.

    Returns:
        The traced function, and the shapes of the tensors that it captures,
        variables aside. Eager code is not traced, so its captures are unknown.
    """
    if not is_tracing():
        return function, []
    specs = tf.nest.map_structure(_spec, args)
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    return traced, [
        (None,) if tensor.shape.rank is None else tuple(tensor.shape)
        for tensor, _ in traced.graph.captures
        if tensor.dtype != tf.resource
    ]


def choose(
    sound: Callable[[], Tensor], fast: Callable[[], Tensor], safe: Callable[[], Tensor]
) -> Tensor:
    """`safe()`, or where a branch pays and `sound()` holds, the equal `fast()`."""
    return tf.cond(sound(), fast, safe)


def repair_unless(
    sound: Callable[[], Tensor], repair: Callable[[Tensor], Tensor], x: Tensor
) -> Tensor:
    """`repair(x)`, which is skipped for a sound `x` where a branch is cheaper.

    XLA fuses the repair into one pass, and would copy `x` to return it from a branch.
    """
    return repair(x) if in_xla() else choose(sound, lambda: x, lambda: repair(x))


def repeat(
    times: int,
    condition: Callable[[State], Tensor],
    body: Callable[[State], State],
    state: State,
) -> State:
    """A `while_loop` that ends within `times` turns, and that further turns leave be.

    A backend that must wait for its device to read `condition` takes all the turns.
    """
    return while_loop(condition, body, state)


retry = repeat
"""`repeat`, for a loop that takes at least one turn, and seldom many."""


class _ShapesChanged(Exception):
    """Abandons a trace of the loop's body, to try again with looser invariants."""

    def __init__(self, invariants: list[tf.TensorShape]) -> None:
        self.invariants = invariants


def while_loop(
    condition: Callable[[State], Tensor], body: Callable[[State], State], state: State
) -> State:
    """One `tf.while_loop` over a tree of tensors, in which leaves may be `None`.

    Each leaf's invariant starts as its shape on entry, and gives up only the axes
    that the body changes: models need the static sizes of the others. So `body` is
    traced once, and again only if something grows. Axis 0 never grows.
    """
    leaves = tf.nest.flatten(state)
    invariants = [leaf.shape for leaf in leaves if leaf is not None]

    def pack(tensors: Any) -> State:
        remaining = iter(tensors)
        filled = [None if leaf is None else next(remaining) for leaf in leaves]
        return tf.nest.pack_sequence_as(state, filled)

    def unpack(tree: State) -> list[Tensor]:
        return [leaf for leaf in tf.nest.flatten(tree) if leaf is not None]

    def flat_body(*tensors: Tensor) -> list[Tensor]:
        outputs = unpack(body(pack(tensors)))
        if is_tracing():
            pairs = list(zip(invariants, outputs, strict=True))
            needed = [_loosen(invariant, x.shape) for invariant, x in pairs]
            if needed != invariants:
                raise _ShapesChanged(needed)
            for invariant, x in pairs:
                x.set_shape(invariant)
        return outputs

    while True:
        try:
            outputs = tf.while_loop(
                lambda *tensors: condition(pack(tensors)),
                flat_body,
                unpack(state),
                shape_invariants=invariants,
                parallel_iterations=1,
            )
        except _ShapesChanged as change:
            invariants = change.invariants
        else:
            return pack(outputs)


def _loosen(before: tf.TensorShape, after: tf.TensorShape) -> tf.TensorShape:
    """The tightest invariant that admits both shapes."""
    if before.rank is None or after.rank is None:
        return before
    received = f"Received: cache shape={before} going in and {after} coming out"
    if before.rank != after.rank or not before[:1].is_compatible_with(after[:1]):
        raise ValueError(
            f"`next` must keep each cache leaf's rank and batch size. {received}"
        )
    if in_xla() and not before.is_compatible_with(after):
        raise ValueError(
            "Under XLA the cache must keep its shape. Pad it to its final size, or "
            f"pass `jit_compile=False`. {received}"
        )
    return before[:1].concatenate(before.most_specific_compatible_shape(after)[1:])
