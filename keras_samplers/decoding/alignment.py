"""Moves rows along their buffer, so that all rows generate at the same position."""

import dataclasses

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.result import Result, map_buffers


def roll(x: np.ndarray, shifts: np.ndarray, length: int | None = None) -> np.ndarray:
    """Rolls each row of `x` `[B, ..., T]` right by its shift, then cuts to `length`."""
    shifts = shifts.reshape(-1, *[1] * (x.ndim - 1))
    sources = np.arange(x.shape[-1])[:length] - shifts
    return np.take_along_axis(x, sources % x.shape[-1], axis=-1)


def shift_back(result: Result, shifts: np.ndarray, length: int) -> Result:
    """Undoes the prompts' `roll` by `shifts` `[B]` in a result of NumPy arrays."""
    return dataclasses.replace(
        map_buffers(lambda x: roll(x, -shifts, length), result),
        lengths=(result.lengths - shifts[:, None]).astype("int32"),
    )


def resize_axis(x: Tensor, length: int | Tensor, axis: int) -> Tensor:
    """Cuts `x`, or pads it with zeros, to `length` along `axis`.

    If either size is unknown when tracing, it can only pad: `x` must not be longer.
    """
    if x.shape[axis] is None or not isinstance(length, int):
        return backend.pad_to_length(x, length, axis)
    if x.shape[axis] == length:
        return x
    if x.shape[axis] > length:
        return x[(slice(None),) * axis + (slice(length),)]
    widths = [[0, 0]] * len(x.shape)
    widths[axis] = [0, length - x.shape[axis]]
    return ops.pad(x, widths)


def shift_axis(x: Tensor, by: int, length: int, axis: int) -> Tensor:
    """Moves `x` right by `by` positions along `axis`, and resizes it to `length`.

    Positions that enter at either end are copies of that end, or zeros if `by` is 0.
    It takes one gather, whose shapes are the same for any `by`.
    """
    if by == 0:
        return resize_axis(x, length, axis)
    sources = np.clip(np.arange(length) - by, 0, x.shape[axis] - 1)
    return backend.gather(x, ops.convert_to_tensor(sources, "int32"), axis)
