"""Operations on trees whose leaves have the batch on axis 0.

Leaves that are `None`, numbers or scalar tensors belong to no row, and pass through.
"""

from collections.abc import Callable

from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree


def map_rows(function: Callable[..., Tensor], *trees: Tree) -> Tree:
    """Like `tree.map_structure`, but only on the leaves that have rows."""

    def apply(first: Tensor, *others: Tensor) -> Tensor:
        if len(getattr(first, "shape", ())) == 0:
            return first
        return function(first, *others)

    return tree.map_structure(apply, *trees)


def take(rows: Tree, indices: Tensor) -> Tree:
    """Gathers the rows `indices` of each leaf."""
    return map_rows(lambda x: backend.gather(x, indices), rows)


def numbers(x: Tensor, times: int = 1) -> Tensor:
    """Returns the row numbers 0, 1, 2, ... for `times` as many rows as `x` has."""
    return ops.arange(ops.shape(x)[0] * times, dtype="int32")


def repeat(rows: Tree, times: int) -> Tree:
    """Repeats row `b` as the rows from `b * times` to `(b + 1) * times - 1`."""
    if times == 1:
        return rows
    return map_rows(lambda x: backend.gather(x, numbers(x, times) // times), rows)


def broadcast(rows: Tree, like: Tensor) -> Tree:
    """Repeats each leaf that has a single row B times, where `like` is `[B, T]`."""

    def widen(x: Tensor) -> Tensor:
        if x.shape[0] != 1 or like.shape[0] == 1:
            return x
        # Not a gather, whose float constants an int8 export would round.
        zeros = ops.zeros_like(like[:, 0], dtype=x.dtype)
        return x + ops.reshape(zeros, (-1, *[1] * (len(x.shape) - 1)))

    return map_rows(widen, rows)


def group(rows: Tree, size: int) -> Tree:
    """Reshapes each leaf from `[B * size, ...]` to `[B, size, ...]`."""

    def reshape(x: Tensor) -> Tensor:
        count, *rest = ops.shape(x)
        return ops.reshape(x, (count // size, size, *rest))

    return map_rows(reshape, rows)


def ungroup(rows: Tree) -> Tree:
    """Reshapes each leaf from `[B, size, ...]` to `[B * size, ...]`."""

    def reshape(x: Tensor) -> Tensor:
        count, size, *rest = ops.shape(x)
        return ops.reshape(x, (count * size, *rest))

    return map_rows(reshape, rows)


def column(rows: Tree, index: int | Tensor) -> Tree:
    """Takes `leaf[:, index]` of each leaf `[B, size, ...]`."""
    return map_rows(lambda x: backend.gather(x, index, axis=1), rows)
