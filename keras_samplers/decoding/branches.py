"""Branches that run as loops, which unlike `ops.cond` do not copy a KV cache."""

from collections.abc import Callable
from typing import TypeVar

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor

State = TypeVar("State")


def run_if(condition: Tensor, branch: Callable[[State], State], state: State) -> State:
    """Returns `branch(state)` if `condition` holds, and otherwise `state`."""

    def run_once(loop: tuple[Tensor, State]) -> tuple[Tensor, State]:
        pending, state = loop
        return ops.logical_not(pending), branch(state)

    _, state = backend.while_loop(lambda loop: loop[0], run_once, (condition, state))
    return state


def run_either(
    condition: Tensor,
    if_true: Callable[[State], State],
    if_false: Callable[[State], State],
    state: State,
) -> State:
    """Returns `if_true(state)` if `condition` holds, or else `if_false(state)`."""
    state = run_if(ops.logical_not(condition), if_false, state)
    return run_if(condition, if_true, state)
