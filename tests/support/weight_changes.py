"""Changes of a weight that a weak checksum would miss.

Each takes the weight's bits, as an array of unsigned integers that it may overwrite,
and a random generator. It returns the new bits, which may by chance equal the old.
"""

import numpy as np

from tests.support import array


def bits_of(weight):
    # Keras converts bfloat16 to NumPy as float32 on some backends.
    values = array(weight).astype(weight.dtype)
    return values.view(f"uint{8 * values.itemsize}")


def _positions(bits, rng, count):
    """Neighbours, which mostly share a row."""
    return (rng.integers(bits.size) + np.arange(count)) % bits.size


def _sign_bit(bits):
    return bits.dtype.type(1 << 8 * bits.itemsize - 1)


def smallest_step(bits, rng):
    bits.flat[_positions(bits, rng, 1)] ^= 1
    return bits


def steps_that_cancel(bits, rng):
    up, down = _positions(bits, rng, 2)
    bits.flat[[up]] += 1
    bits.flat[[down]] -= 1
    return bits


def steps_that_cancel_in_rows_and_columns(bits, rng):
    if bits.ndim > 1 and 1 < len(bits) < bits.size:
        corners = bits.reshape(len(bits), -1)[:2, :2]
        corners += np.array([[1, -1], [-1, 1]]).astype(bits.dtype)
    return bits


def two_signs(bits, rng):
    bits.flat[rng.integers(bits.size, size=2)] ^= _sign_bit(bits)
    return bits


def all_signs(bits, rng):
    bits ^= _sign_bit(bits)
    return bits


def swap(bits, rng):
    pair = _positions(bits, rng, 2)
    bits.flat[pair] = bits.flat[pair[::-1]]
    return bits


def permutation_of_an_axis(bits, rng):
    return rng.permutation(bits, axis=rng.integers(bits.ndim)) if bits.ndim else bits


def transposition(bits, rng):
    return bits.T.reshape(bits.shape).copy()


CHANGES = [
    smallest_step,
    steps_that_cancel,
    steps_that_cancel_in_rows_and_columns,
    two_signs,
    all_signs,
    swap,
    permutation_of_an_axis,
    transposition,
]
