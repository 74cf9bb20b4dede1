"""Checksums of weights on JAX. `checksums.py` explains the method."""

from collections.abc import Callable, Sequence

import jax
import keras
import numpy as np
from jax import lax

from keras_samplers.backend import checksums
from keras_samplers.datatypes.aliases import Tensor


def checksum_function(weights: Sequence[keras.Variable]) -> Callable[[], bytes]:
    def checksum() -> bytes:
        values = [weight.value for weight in weights]
        if jax.default_backend() == "cpu":
            return checksums.on_host(map(np.asarray, values))
        with jax.enable_x64(True):
            sums = [_keyed_sum(value) for value in values]
        return np.array(jax.device_get(sums)).tobytes()

    return checksum


@jax.jit
def _keyed_sum(weight: Tensor) -> Tensor:
    word_type = f"int{8 * min(weight.dtype.itemsize, 4)}"
    bits = lax.bitcast_convert_type(weight, word_type)
    words = bits.reshape(checksums.matrix_shape(weight.shape)).astype("int64")
    row_keys, column_keys = checksums.keys(*words.shape)
    return ((words * column_keys).sum(1) * row_keys).sum()
