"""Ops whose `keras.ops` form is slow, or has no TFLite builtin."""

from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from keras import ops
from tensorflow.compiler.tf2xla.python import xla

from keras_samplers._typing import Tensor
from keras_samplers.backend.defaults import attention_with
from keras_samplers.backend.tf_control import in_xla

Class = TypeVar("Class")
_SMALL_KERNEL = 2**19


def value_of(variable: Any) -> Tensor:
    """A Keras variable as a tensor, without a copy."""
    return tf.convert_to_tensor(variable)


def argmax(x: Tensor) -> Tensor:
    """The first index of the largest entry along the last axis. No NaN allowed."""
    return tf.argmax(x, axis=-1, output_type=tf.int32)


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` largest floats on the last axis, best first, ties by lower index."""
    # XLA would rank -0.0 below 0.0.
    x = tf.where(tf.equal(x, 0.0), 0.0, x)
    values, indices = tf.math.top_k(x, k, sorted=True)
    return values, indices


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """`take`, for indices that are known to be in range."""
    return tf.gather(x, indices, axis=axis)


def gather_each(x: Tensor, indices: Tensor) -> Tensor:
    """`x[r, indices[r]]` for each row `r`; `indices` is `[R]` or `[R, n]`."""
    return tf.gather(x, indices, axis=1, batch_dims=1)


def update(x: Tensor, new: Tensor, start: Tensor, axis: int) -> Tensor:
    """`x` with `new` in it from `start` along `axis`, or as near as it fits."""
    corner = np.eye(len(x.shape), dtype="int32")[axis] * start
    return ops.slice_update(x, corner, new)


def overwrite(cache: Tensor, new: Tensor, place: Tensor) -> Tensor:
    """`update` on axis 2, at a `place`. The old `cache` may change with it."""
    return update(cache, new, place, 2)


def matmul(x: Tensor, y: Tensor, transposed: bool = False) -> Tensor:
    """`x @ y`, or `x @ y.T` without a copy of `y`."""
    return tf.matmul(x, y, transpose_b=transposed)


attend = attention_with(matmul)


def dense(x: Tensor, kernel: Tensor, transposed: bool = False) -> Tensor:
    """`matmul` of few rows `[R, in]` and large weights, arranged for a CPU's kernels.

    TFLite wants the plain product instead, which it packs and quantizes.
    """
    if transposed:  # With the weights on the left, they are not repacked at each call.
        product = tf.matmul(kernel[None], tf.transpose(x)[None])[0]
        if in_xla():  # Else it may fold the transpose, and so swap the sides back.
            (product,) = xla.optimization_barrier(product)
        return tf.transpose(product)
    if x.shape[0] != 1 or not in_xla():
        return tf.matmul(x, kernel)
    # For one row XLA compiles a kernel of its own for each product, on one thread.
    size, outputs = kernel.shape
    if size * outputs < _SMALL_KERNEL:  # Two rows take a library's, at no more cost.
        return tf.matmul(tf.pad(x, [[0, 1], [0, 0]]), kernel)[:1]
    if size % 64:
        return tf.matmul(x, kernel)
    parts = tf.reshape(x, (-1, 1, 64)), tf.reshape(kernel, (size // 64, 64, -1))
    return tf.reduce_sum(tf.matmul(*parts), axis=0)


def xor(x: Tensor, y: Tensor) -> Tensor:
    return tf.bitwise.bitwise_xor(x, y)


def xor_shift(x: Tensor, bits: int) -> Tensor:
    """`x ^ (x >> bits)` on uint32."""
    return xor(x, tf.bitwise.right_shift(x, np.uint32(bits)))


def float_from_bits(x: Tensor) -> Tensor:
    return tf.bitcast(x, tf.float32)


def extend(x: Tensor, length: int | Tensor, axis: int) -> Tensor:
    """`x` padded with zeros to `length` along `axis`. Either may be unknown."""
    last = np.zeros((len(x.shape), 2), "int32")
    last[axis, 1] = 1
    padded = tf.pad(x, last * (length - tf.shape(x)[axis]))
    known = length if isinstance(length, int) else None
    padded.set_shape([*x.shape[:axis], known, *x.shape[axis + 1 :]])
    return padded


def to_ragged(x: Tensor, lengths: Tensor) -> Tensor:
    return tf.RaggedTensor.from_tensor(x, lengths=tf.cast(lengths, tf.int64))


def to_row(x: Tensor, length: Tensor) -> Tensor:
    return x[:length]


def register_dataclass(cls: Class) -> Class:
    own: Any = cls
    own.__tf_flatten__ = lambda self: (None, tuple(vars(self).values()))
    own.__tf_unflatten__ = classmethod(lambda cls, _, fields: cls(*fields))
    return cls


def known_value(x: Tensor) -> np.ndarray | None:
    """`x` as an array, or `None` where only the running graph will know it."""
    value = tf.get_static_value(x)
    return None if value is None else np.asarray(value)


def require(condition: Tensor, message: str) -> None:
    """Raises now if `condition` is known to fail, else when the graph runs.

    XLA and TFLite drop the second kind of check, so results must stay defined
    without it.
    """
    known = known_value(condition)
    if known is None:
        tf.debugging.Assert(tf.reduce_all(condition), [message])
    elif not known.all():
        raise ValueError(message)
