"""Control flow on PyTorch: loops run in Python, and a loop's body may be compiled."""

import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from keras_samplers.backend.mode import Mode
from keras_samplers.backend.traces import Traces
from keras_samplers.datatypes.aliases import Tensor, Tree

_thread = threading.local()
# Marks the place of a tensor among a step's outputs, without keeping that tensor alive.
_PLACEHOLDER = torch.zeros(())


def step_mode(mode: Mode | None) -> Mode | None:
    return Mode.STEP if mode is Mode.XLA else None


def compiles(mode: Mode) -> bool:
    return mode is Mode.STEP


def is_tracing() -> bool:
    return getattr(_thread, "tracing", False)


class CompiledFunction:
    """The compiled graphs of one function, for each set of shapes and Python values."""

    def __init__(self) -> None:
        self._traces = Traces()

    @torch.no_grad()
    def __call__(self, mode: Mode, function: Callable[..., Tree], *args: Tree) -> Tree:
        if not compiles(mode):
            return function(*args)
        leaves, structure = pytree.tree_flatten(args)
        specs = (
            (leaf.shape, leaf.dtype) if torch.is_tensor(leaf) else leaf
            for leaf in leaves
        )
        key = structure, *specs
        return self._traces.run(key, _TorchTrace, function, leaves, structure)


class _TorchTrace:
    """A function, recorded as one graph of PyTorch ops and given to `torch.compile`.

    Given the Python function itself, `torch.compile` would also follow Keras's code,
    and break the graph many times. If compiling fails, the function runs eagerly.
    """

    def __init__(self) -> None:
        self._graph: Callable[..., list[Tensor]] | None = None
        self._output_leaves: list[object] = []
        self._output_structure: Any = None
        self._failed = False

    def __call__(
        self,
        function: Callable[..., Tree],
        leaves: list[object],
        structure: pytree.TreeSpec,
    ) -> Tree:
        """Calls `function` on the flattened arguments. The first call compiles it."""
        tensors = _canonical([leaf for leaf in leaves if torch.is_tensor(leaf)])
        if self._graph is None and not self._failed:
            try:
                self._compile(function, leaves, structure, tensors)
            except Exception as error:  # Such as a missing C++ compiler.
                self._failed = True
                cause = str(error).strip().partition("\n")[0]
                warnings.warn(
                    f"The step runs eagerly, since it did not compile: {cause}",
                    stacklevel=2,
                )
        if self._graph is None:
            return function(*pytree.tree_unflatten(leaves, structure))
        outputs = self._graph(*tensors)
        return _with_tensors(self._output_leaves, outputs, self._output_structure)

    def _compile(
        self,
        function: Callable[..., Tree],
        leaves: list[object],
        structure: pytree.TreeSpec,
        tensors: list[Tensor],
    ) -> None:
        """Traces and compiles on copies of `tensors`, since a step writes its cache."""

        def flat_function(*inputs: Tensor) -> list[Tensor]:
            outputs = function(*_with_tensors(leaves, inputs, structure))
            output_leaves, self._output_structure = pytree.tree_flatten(outputs)
            self._output_leaves = [
                _PLACEHOLDER if torch.is_tensor(leaf) else leaf
                for leaf in output_leaves
            ]
            return [leaf for leaf in output_leaves if torch.is_tensor(leaf)]

        _thread.tracing = True
        try:
            traced = make_fx(flat_function)(*(tensor.clone() for tensor in tensors))
        finally:
            _thread.tracing = False
        graph = torch.compile(traced, dynamic=False)
        graph(*(tensor.clone() for tensor in tensors))
        self._graph = graph


def _with_tensors(
    leaves: list[object], tensors: Iterable[Tensor], structure: pytree.TreeSpec
) -> Tree:
    """Rebuilds a tree from `leaves`, with `tensors` in place of those among them."""
    remaining = iter(tensors)
    filled = [next(remaining) if torch.is_tensor(leaf) else leaf for leaf in leaves]
    return pytree.tree_unflatten(filled, structure)


def _canonical(tensors: list[Tensor]) -> list[Tensor]:
    """Makes `tensors` contiguous and distinct.

    Other strides, or one tensor that is passed twice, would cause a recompilation.
    """
    seen_ids: set[int] = set()
    canonical = []
    for tensor in tensors:
        is_repeated = id(tensor) in seen_ids
        canonical.append(tensor.clone() if is_repeated else tensor.contiguous())
        seen_ids.add(id(tensor))
    return canonical


def repeat(
    times: int,
    condition: Callable[[Tree], Tensor],
    body: Callable[[Tree], Tree],
    state: Tree,
) -> Tree:
    """Runs all the iterations, since reading `condition` would wait for the device."""
    for _ in range(times):
        state = body(state)
    return state


@torch.inference_mode()
def pure_loop(
    condition: Callable[[Tree], Tensor], body: Callable[[Tree], Tree], state: Tree
) -> Tree:
    """Waits for the device once an iteration, to read `condition` and all doubts.

    A *doubt* is true if a `retry` has stopped too soon. The iteration then runs again.
    """
    goes_on = bool(condition(state))
    while goes_on:
        doubts: list[Tensor] = []
        _thread.doubts = doubts
        try:
            new_state = body(state)
        finally:
            _thread.doubts = None
        goes_on, *failures = torch.stack([condition(new_state), *doubts]).tolist()
        if any(failures):
            new_state = body(state)
            goes_on = bool(condition(new_state))
        state = new_state
    return state


def retry(
    times: int,
    condition: Callable[[Tree], Tensor],
    body: Callable[[Tree], Tree],
    state: Tree,
    usual_times: int,
) -> Tree:
    """Like `repeat`, but eager code reads `condition` between the iterations.

    In a `pure_loop` it stops after `usual_times`, and leaves the check to that loop.
    """
    if (doubts := getattr(_thread, "doubts", None)) is not None:
        state = repeat(usual_times, condition, body, state)
        doubts.append(condition(state))
        return state
    for iterations_left in reversed(range(times)):
        state = body(state)
        if iterations_left and not is_tracing():
            # One wait for the device costs less than the ops of another iteration.
            unfinished = condition(state)
            if not (unfinished.is_meta or unfinished.tolist()):
                break
    return state
