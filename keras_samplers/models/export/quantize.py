"""Rounds a matrix `[outputs, inputs]` to 8 or 4 bits, as LiteRT reads them."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

BLOCK = 32
_SHRINKS = (1.0, 0.92, 0.85, 0.78)
_ROWS = 1024  # At a time, to stay in the processor's cache.


class Quantized(NamedTuple):
    values: (
        np.ndarray
    )  # int8; or uint8 with two values each, the first in the low bits.
    scales: np.ndarray  # float32 `[outputs]`; or float16 `[outputs, inputs / BLOCK]`.


def quantized(matrix: np.ndarray, bits: int) -> Quantized:
    rounding = _by_row if bits == 8 else _by_block
    starts = range(0, len(matrix), _ROWS)
    parts = [rounding(np.ascontiguousarray(matrix[i : i + _ROWS])) for i in starts]
    return Quantized(*map(np.concatenate, zip(*parts, strict=True)))


def _by_row(matrix: np.ndarray) -> Quantized:
    scales = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / 127
    return Quantized(np.rint(matrix / scales[:, None]).astype("int8"), scales)


def _by_block(matrix: np.ndarray) -> Quantized:
    """Of a few scales, each block takes the one with the least squared error."""
    blocks = matrix.reshape(len(matrix), -1, BLOCK)
    widest = np.maximum(blocks.max(-1) / 7, blocks.min(-1) / -8)

    def rounded(scales: np.ndarray) -> np.ndarray:
        return np.rint(blocks / scales[..., None]).clip(-8, 7)

    def error(scales: np.ndarray) -> np.ndarray:
        gaps = rounded(scales) * scales[..., None] - blocks
        return np.einsum("rbi,rbi->rb", gaps, gaps)

    tried = np.stack([_storable(widest * x) for x in _SHRINKS])
    best = np.argmin([error(x) for x in tried], axis=0)
    scales = np.take_along_axis(tried, best[None], axis=0)[0]
    values = rounded(scales).astype("int8").view("uint8").reshape(matrix.shape)
    packed = (values[:, ::2] & 15) | (values[:, 1::2] << 4)
    return Quantized(packed, scales.astype("float16"))


def _storable(scales: np.ndarray) -> np.ndarray:
    """The file holds float16, and XNNPACK turns that into bfloat16."""
    short = scales.clip(2.0**-24, 2.0**15).astype(ml_dtypes.bfloat16).astype("float16")
    return short.astype("float32")
