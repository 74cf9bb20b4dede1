"""Branches and loops on TensorFlow."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import tensorflow as tf

from keras_samplers.backend.tf_tracing import in_xla, is_tracing
from keras_samplers.datatypes.aliases import Tensor

State = TypeVar("State")


def shortcut_if(
    condition: Callable[[], Tensor],
    shortcut: Callable[[], Tensor],
    general: Callable[[], Tensor],
) -> Tensor:
    """Returns `shortcut()` if `condition()` holds, and otherwise `general()`.

    Where the condition holds, both must give the same result. A backend on which a
    branch does not pay always calls `general`, and never evaluates the condition.
    """
    return tf.cond(condition(), shortcut, general)


def repair_unless(
    is_clean: Callable[[], Tensor], repair: Callable[[Tensor], Tensor], x: Tensor
) -> Tensor:
    """Returns `repair(x)`. Where a branch is cheaper, it skips that if `is_clean()`."""
    if in_xla():
        # XLA fuses the repair into one pass, and would copy `x` out of a branch.
        return repair(x)
    return shortcut_if(is_clean, lambda: x, lambda: repair(x))


def repeat(
    times: int,
    condition: Callable[[State], Tensor],
    body: Callable[[State], State],
    state: State,
) -> State:
    """A `while_loop` that ends within `times` iterations.

    Further iterations must not change the result, since a backend that would have to
    wait for its device to read `condition` runs all of them instead.
    """
    return while_loop(condition, body, state)


def retry(
    times: int,
    condition: Callable[[State], Tensor],
    body: Callable[[State], State],
    state: State,
    usual_times: int,
) -> State:
    """Like `repeat`, for at least one iteration, and seldom over `usual_times`."""
    return while_loop(condition, body, state)


class _ShapesChanged(Exception):
    """Abandons a trace of a loop's body, to try again with looser invariants."""

    def __init__(self, invariants: list[tf.TensorShape]) -> None:
        self.invariants = invariants


def while_loop(
    condition: Callable[[State], Tensor], body: Callable[[State], State], state: State
) -> State:
    """Runs one `tf.while_loop` over a tree of tensors, in which leaves may be `None`.

    Each leaf's shape invariant starts as its shape on entry. Only the axes that the
    body changes become unknown, since models need the static sizes of the others. So
    `body` is traced once, and again only if something grows. Axis 0 may never grow.
    """
    leaves = tf.nest.flatten(state)
    invariants = [leaf.shape for leaf in leaves if leaf is not None]

    def pack(tensors: Iterable[Tensor]) -> State:
        remaining = iter(tensors)
        filled = [None if leaf is None else next(remaining) for leaf in leaves]
        return tf.nest.pack_sequence_as(state, filled)

    def unpack(tree: State) -> list[Tensor]:
        return [leaf for leaf in tf.nest.flatten(tree) if leaf is not None]

    def flat_body(*tensors: Tensor) -> list[Tensor]:
        outputs = unpack(body(pack(tensors)))
        if is_tracing():
            pairs = list(zip(invariants, outputs, strict=True))
            needed = [_loosen(invariant, output.shape) for invariant, output in pairs]
            if needed != invariants:
                raise _ShapesChanged(needed)
            for invariant, output in pairs:
                output.set_shape(invariant)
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


pure_loop = while_loop
"""A `while_loop` whose body has no side effects, and may run twice on one state."""


def _loosen(before: tf.TensorShape, after: tf.TensorShape) -> tf.TensorShape:
    """Returns the tightest invariant that admits both shapes."""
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
