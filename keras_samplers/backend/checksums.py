"""Checksums of the bits of weights: XXH3 on the host, a keyed sum on an accelerator.

For the keyed sum, a weight is read as a matrix of integers, the *words*. The sum is
`row_keys @ words @ column_keys`, in int64 arithmetic that wraps around, with random
keys. That is a universal hash (Carter and Wegman 1979): since no word is wider than 32
bits, a change of any pattern has about one chance in a billion to go unnoticed.

A sum of the floats themselves would lose small changes to rounding. With 32-bit
arithmetic, any two changes of sign would cancel.
"""

import functools
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xxhash

_BYTES_PER_BLOCK = 2**24  # Threads share a weight that is larger.
_MAX_THREADS = 8  # These already read as fast as the memory delivers.


def on_host(arrays: Iterable[np.ndarray]) -> bytes:
    """Hashes arrays where they are, without a copy."""
    blocks = []
    for array in arrays:
        data = array.reshape(-1).view("uint8")
        starts = range(0, len(data), _BYTES_PER_BLOCK)
        blocks += [data[start : start + _BYTES_PER_BLOCK].data for start in starts]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        return b"".join(pool.map(xxhash.xxh3_64_digest, blocks))


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """The argument of `reshape` that makes a matrix of a weight of this shape."""
    return shape[0] if len(shape) > 1 else 1, -1


@functools.cache
def keys(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """int64 keys for the rows and for the columns of a matrix of words.

    They are odd, so a change of one word never goes unnoticed.
    """
    rng = np.random.default_rng(0)
    odd = rng.integers(-(2**63), 2**63, rows + columns, "int64") | 1
    return odd[:rows], odd[rows:]
