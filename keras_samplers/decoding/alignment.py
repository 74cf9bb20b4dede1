"""Moves rows along their buffer, so that all take a token at the same position."""

import dataclasses

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding.result import Result, map_buffers


def roll(x: np.ndarray, shifts: np.ndarray, length: int | None = None) -> np.ndarray:
    """Each row of `x` `[B, ..., T]` rolled right by its shift, cut to `length`."""
    places = np.arange(x.shape[-1])[:length] - shifts.reshape(-1, *[1] * (x.ndim - 1))
    return np.take_along_axis(x, places % x.shape[-1], axis=-1)


def shift_back(result: Result, shifts: np.ndarray, length: int) -> Result:
    """A result of arrays, for prompts that were rolled by `shifts`."""
    return dataclasses.replace(
        map_buffers(lambda x: roll(x, -shifts, length), result),
        lengths=(result.lengths - shifts[:, None]).astype("int32"),
    )


def resize_axis(x: Tensor, length: int | Tensor, axis: int) -> Tensor:
    """`x` cut, or padded with zeros, to `length` along `axis`.

    Where only the running graph knows either size, `x` must not be the longer.
    """
    if x.shape[axis] is None or not isinstance(length, int):
        return backend.extend(x, length, axis)
    if x.shape[axis] == length:
        return x
    if x.shape[axis] > length:
        return x[(slice(None),) * axis + (slice(length),)]
    widths = [[0, 0]] * len(x.shape)
    widths[axis] = [0, length - x.shape[axis]]
    return ops.pad(x, widths)


def shift_axis(x: Tensor, by: int, length: int, axis: int) -> Tensor:
    """`resize_axis`, after a move of `by` places to the right.

    What enters at either end is a copy of that end. One gather does it all, with the
    same shapes whatever `by` is.
    """
    if by == 0:
        return resize_axis(x, length, axis)
    places = np.clip(np.arange(length) - by, 0, x.shape[axis] - 1)
    return backend.gather(x, ops.convert_to_tensor(places, "int32"), axis)
