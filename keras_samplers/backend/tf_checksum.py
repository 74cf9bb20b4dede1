"""Checksums of weights on TensorFlow."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_samplers.backend import checksums
from keras_samplers.backend.mode import Mode
from keras_samplers.backend.tf_tracing import CompiledFunction, has_accelerator
from keras_samplers.datatypes.aliases import Tensor


def checksum_function(weights: Sequence[keras.Variable]) -> Callable[[], bytes]:
    """Returns a function that gives a checksum of the bits that `weights` then have.

    It reads each weight once, on the weight's own device. Checksums can be compared
    only within a process.
    """
    compiled = CompiledFunction()

    def all_bytes() -> list[Tensor]:
        return [tf.bitcast(_numbers(weight), tf.uint8) for weight in weights]

    def on_host() -> bytes:
        # One call reads all weights, and `memoryview` spares the copy of `numpy()`.
        values = compiled(Mode.GRAPH, all_bytes)
        return checksums.on_host(np.asarray(memoryview(value)) for value in values)

    def all_sums() -> Tensor:
        return tf.stack([_keyed_sum(_numbers(weight)) for weight in weights])

    def on_accelerator() -> bytes:
        return compiled(Mode.GRAPH, all_sums).numpy().tobytes()

    return on_accelerator if has_accelerator() else on_host


def _numbers(weight: keras.Variable) -> Tensor:
    """The weight's value, in a dtype that `tf.bitcast` takes."""
    value = tf.convert_to_tensor(weight)
    return tf.cast(value, tf.uint8) if value.dtype.is_bool else value


@tf.function(jit_compile=True, autograph=False)
def _keyed_sum(weight: Tensor) -> Tensor:
    """See `checksums.py`. XLA fuses it all, and so makes no wide copy of the weight."""
    word_type = {1: tf.int8, 2: tf.int16}.get(weight.dtype.size, tf.int32)
    bits = tf.bitcast(weight, word_type)
    words = tf.cast(tf.reshape(bits, checksums.matrix_shape(weight.shape)), tf.int64)
    row_keys, column_keys = checksums.keys(*words.shape)
    return tf.reduce_sum(tf.reduce_sum(words * column_keys, axis=1) * row_keys)
