"""Control flow on PyTorch: loops run in Python, and a turn of one may be compiled."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from keras_samplers._typing import Tensor, Tree
from keras_samplers.backend.mode import Mode
from keras_samplers.backend.traces import Traces

_thread = threading.local()


def step_mode(mode: Mode | None) -> Mode | None:
    return Mode.STEP if mode is Mode.XLA else None


def compiles(mode: Mode) -> bool:
    return mode is Mode.STEP


def is_tracing() -> bool:
    return getattr(_thread, "tracing", False)


class Compiled:
    def __init__(self) -> None:
        self._traces = Traces()

    @torch.no_grad()
    def __call__(self, mode: Mode, function: Callable[..., Tree], *args: Tree) -> Tree:
        if not compiles(mode):
            return function(*args)
        leaves, structure = pytree.tree_flatten(args)
        outline = ((x.shape, x.dtype) if torch.is_tensor(x) else x for x in leaves)
        key = structure, *outline
        return self._traces.run(key, _Step, function, leaves, structure)


class _Step:
    """A function as one graph of PyTorch's own ops, which `torch.compile` then takes.

    Given the Python itself it would follow Keras's too, and break off many times.
    """

    def __init__(self) -> None:
        self._graph: Any = None
        self._outputs: Any = None
        self._failed = False

    def __call__(self, function: Any, leaves: list[Any], structure: Any) -> Tree:
        def flat(*tensors: Tensor) -> list[Tensor]:
            outputs = function(*_filled(leaves, tensors, structure))
            self._outputs = pytree.tree_flatten(outputs)
            return [x for x in self._outputs[0] if torch.is_tensor(x)]

        tensors = _distinct([x for x in leaves if torch.is_tensor(x)])
        if self._graph is not None:
            return _filled(self._outputs[0], self._graph(*tensors), self._outputs[1])
        if not self._failed:
            try:
                self._compile(flat, tensors)
            except Exception as error:  # Such as a missing C++ compiler.
                self._failed, cause = True, str(error).strip().partition("\n")[0]
                warnings.warn(
                    f"The step runs eagerly, since it did not compile: {cause}",
                    stacklevel=2,
                )
            return self(function, leaves, structure)
        return function(*pytree.tree_unflatten(leaves, structure))

    def _compile(self, flat: Any, tensors: list[Tensor]) -> None:
        """On copies, since a step writes to its cache."""
        _thread.tracing = True
        try:
            traced = make_fx(flat)(*(x.clone() for x in tensors))
        finally:
            _thread.tracing = False
        leaves, structure = self._outputs
        self._outputs = (
            [_STAND_IN if torch.is_tensor(x) else x for x in leaves],
            structure,
        )
        graph = torch.compile(traced, dynamic=False)
        graph(*(x.clone() for x in tensors))
        self._graph = graph


_STAND_IN = torch.zeros(())


def _filled(leaves: list[Any], tensors: Any, structure: Any) -> Tree:
    """The tree, with `tensors` in the places of those among `leaves`."""
    remaining = iter(tensors)
    own = [next(remaining) if torch.is_tensor(x) else x for x in leaves]
    return pytree.tree_unflatten(own, structure)


def _distinct(tensors: list[Tensor]) -> list[Tensor]:
    """Other strides, or a tensor that comes twice, would compile again."""
    seen: set[int] = set()
    found = []
    for x in tensors:
        found.append(x.clone() if id(x) in seen else x.contiguous())
        seen.add(id(x))
    return found


def repeat(
    times: int, condition: Any, body: Callable[[Tree], Tree], state: Tree
) -> Tree:
    for _ in range(times):
        state = body(state)
    return state


def retry(
    times: int, condition: Any, body: Callable[[Tree], Tree], state: Tree
) -> Tree:
    for left in reversed(range(times)):
        state = body(state)
        if left and not is_tracing():
            # One wait for the device costs less than the ops of another turn.
            more = condition(state)
            if not (more.is_meta or more.tolist()):
                break
    return state
