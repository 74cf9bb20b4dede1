"""Moves prompts to the right, so that all get their first token at the same step."""

import dataclasses

import numpy as np

from keras_samplers.decoding.result import Result


def roll(x: np.ndarray, shifts: np.ndarray, length: int | None = None) -> np.ndarray:
    """Each row of `x` `[B, ..., T]` rolled right by its shift, cut to `length`."""
    places = np.arange(x.shape[-1])[:length] - shifts.reshape(-1, *[1] * (x.ndim - 1))
    return np.take_along_axis(x, places % x.shape[-1], axis=-1)


def shift_back(result: Result, shifts: np.ndarray, length: int) -> Result:
    """A result of arrays, for prompts that were rolled by `shifts`."""
    return dataclasses.replace(
        result,
        token_ids=roll(result.token_ids, -shifts, length),
        token_log_probs=roll(result.token_log_probs, -shifts, length),
        lengths=(result.lengths - shifts[:, None]).astype("int32"),
    )
