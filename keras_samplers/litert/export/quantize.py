"""Rounds a matrix of weights to 8 or 4 bits, in the layouts that LiteRT reads."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from keras_samplers.litert.export.gptq import ErrorFeedback

BLOCK_SIZE = 32  # At 4 bits, this many neighbours in a row share a scale.
# Below 1, a block's largest weights are clipped, and the others are rounded finer.
_SCALE_FACTORS = (1.0, 0.92, 0.85, 0.78)
_ROWS_AT_A_TIME = 1024  # Few enough to stay in the processor's cache.


class QuantizedMatrix(NamedTuple):
    """A matrix `[outputs, inputs]`, as integers and the scales to multiply them by.

    Attributes:
        values: For 8 bits, int8 `[outputs, inputs]`. For 4 bits, uint8
            `[outputs, inputs / 2]`, with the first of each two values in the low bits.
        scales: For 8 bits, float32 `[outputs]`. For 4 bits, float16
            `[outputs, inputs / BLOCK_SIZE]`.
    """

    values: np.ndarray
    scales: np.ndarray


def quantize_matrix(
    matrix: np.ndarray, bits: int, feedback: ErrorFeedback | None = None
) -> QuantizedMatrix:
    """Rounds a float32 matrix `[outputs, inputs]` to 8 or 4 `bits`.

    With `feedback`, 4 bits are rounded by GPTQ, and are for inputs that are multiplied
    by its `input_scales`.
    """
    round_rows: Callable[[np.ndarray], QuantizedMatrix] = _round_to_int8
    if bits == 4:
        round_rows = functools.partial(_round_to_int4, feedback=feedback)
    parts = [
        round_rows(np.ascontiguousarray(matrix[start : start + _ROWS_AT_A_TIME]))
        for start in range(0, len(matrix), _ROWS_AT_A_TIME)
    ]
    return QuantizedMatrix(
        values=np.concatenate([part.values for part in parts]),
        scales=np.concatenate([part.scales for part in parts]),
    )


def _round_to_int8(matrix: np.ndarray) -> QuantizedMatrix:
    """Scales each row so that its largest magnitude becomes 127."""
    scales = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / 127
    return QuantizedMatrix(np.rint(matrix / scales[:, None]).astype("int8"), scales)


def _round_to_int4(
    matrix: np.ndarray, feedback: ErrorFeedback | None
) -> QuantizedMatrix:
    if feedback is None:
        scales = _block_scales(matrix, np.ones_like(matrix[0]))
        integers = _nearest_int4(matrix / scales.repeat(BLOCK_SIZE, 1))
    else:
        matrix = matrix / feedback.input_scales
        scales = _block_scales(matrix, feedback.importance)
        integers = feedback.round(matrix, scales.repeat(BLOCK_SIZE, 1), _nearest_int4)
    values = integers.astype("int8").view("uint8")
    packed = (values[:, ::2] & 15) | (values[:, 1::2] << 4)
    return QuantizedMatrix(packed, scales.astype("float16"))


def _block_scales(matrix: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Tries a few scales for each block, and takes the one with the least error.

    The squared error of each input counts by its `importance`.
    """
    blocks = matrix.reshape(len(matrix), -1, BLOCK_SIZE)
    # The smallest scales at which nothing is clipped: [rows, blocks]
    full_scales = np.maximum(blocks.max(-1) / 7, blocks.min(-1) / -8)

    def squared_error(scales: np.ndarray) -> np.ndarray:
        errors = _nearest_int4(blocks / scales[..., None]) * scales[..., None] - blocks
        return np.einsum("rbi,bi->rb", errors**2, importance.reshape(-1, BLOCK_SIZE))

    candidates = np.stack(
        [_as_runtime_sees(full_scales * factor) for factor in _SCALE_FACTORS]
    )
    best = np.argmin([squared_error(scales) for scales in candidates], axis=0)
    return np.take_along_axis(candidates, best[None], axis=0)[0]


def _nearest_int4(x: np.ndarray) -> np.ndarray:
    return np.rint(x).clip(-8, 7)


def _as_runtime_sees(scales: np.ndarray) -> np.ndarray:
    """Rounds scales to values that both float16 and bfloat16 can hold.

    The file stores them as float16, and XNNPACK turns that into bfloat16.
    """
    in_range = scales.clip(2.0**-24, 2.0**15)
    return in_range.astype(ml_dtypes.bfloat16).astype("float16").astype("float32")
