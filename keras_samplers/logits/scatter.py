"""Scatters a few values for each row into a tensor as wide as the vocabulary."""

from collections.abc import Callable

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor


def scatter(ids: Tensor, values: Tensor, size: Tensor) -> Tensor:
    """Adds `values` `[R, n]` into zeros `[R, size]`, at `ids` `[R, n]`.

    Ids outside that range, such as the padding -1, are left out.
    """
    return _scatter_rows(backend.scatter_add, ids, values, size)


def scatter_max(ids: Tensor, values: Tensor, size: Tensor) -> Tensor:
    """Like `scatter`, but each id gets the largest of its `values`, and at least 0."""
    return ops.maximum(_scatter_rows(backend.scatter_max, ids, values, size), 0.0)


def _scatter_rows(
    flat_scatter: Callable[..., Tensor], ids: Tensor, values: Tensor, size: Tensor
) -> Tensor:
    rows = ops.shape(ids)[0]
    ids = ops.where(ids < size, ids, -1)
    indices = ops.arange(rows, dtype="int32")[:, None] * size + ops.maximum(ids, 0)
    values = ops.reshape(ops.where(ids < 0, 0, values), (-1,))
    flat = flat_scatter(ops.reshape(indices, (-1,)), values, rows * size)
    return ops.reshape(flat, (rows, size))
