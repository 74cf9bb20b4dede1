"""TensorFlow's forms of the ops that are slow in `keras.ops`, or fail in TFLite."""

from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from tensorflow.compiler.tf2xla.python import xla

from keras_samplers.backend import defaults
from keras_samplers.backend.defaults import attention_with
from keras_samplers.backend.tf_tracing import (
    has_accelerator,
    in_xla,
    is_tracing,
    pinned_device,
)
from keras_samplers.datatypes.aliases import Tensor

Class = TypeVar("Class")
_SMALL_KERNEL = 2**17  # In weights.
_MANY_KEYS = 512
_FEW_QUERIES = 8
_MANY_SCORES = 2**20  # In one head.


def value_of(variable: keras.Variable) -> Tensor:
    """Returns a Keras variable as a tensor, without a copy."""
    # TensorFlow would read a mirrored variable's first copy, which XLA may not reach.
    for copy in getattr(variable.value, "values", ()) if pinned_device() else ():
        if copy.device == pinned_device():
            return tf.convert_to_tensor(copy)
    return tf.convert_to_tensor(variable)


def arange(start: int | Tensor, stop: int | None = None) -> Tensor:
    """As in `defaults`, but a single argument may also be a tensor."""
    return tf.range(start) if tf.is_tensor(start) else defaults.arange(start, stop)


def argmax(x: Tensor) -> Tensor:
    """Returns the first index of the last axis's maximum. `x` must have no NaN."""
    return tf.argmax(x, axis=-1, output_type=tf.int32)


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns the `k` largest floats of the last axis, and their indices.

    The largest comes first, and ties go to the lower index.
    """
    # XLA would rank -0.0 below 0.0.
    x = tf.where(tf.equal(x, 0.0), 0.0, x)
    values, indices = tf.math.top_k(x, k, sorted=True)
    return values, indices


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """Like `ops.take`, for indices that are known to be in range."""
    return tf.gather(x, indices, axis=axis)


def gather_each(x: Tensor, indices: Tensor) -> Tensor:
    """Returns `x[r, indices[r]]` for each row `r`. `indices` is `[R]` or `[R, n]`."""
    return tf.gather(x, indices, axis=1, batch_dims=1)


def update_slice(x: Tensor, new: Tensor, start: Tensor, axis: int) -> Tensor:
    """Returns `x` with `new` written into it, from `start` along `axis`.

    A slice that would leave `x` is shifted so that it fits.
    """
    corner = np.eye(len(x.shape), dtype="int32")[axis] * start
    return ops.slice_update(x, corner, new)


def write_cache(cache: Tensor, new: Tensor, index: Tensor) -> Tensor:
    """Like `update_slice` on axis 2, at an `index` from `write_index`.

    A backend may write in place, so do not use the old `cache` afterwards.
    """
    # XLA would repeat the write inside the reshape that follows, and so copy the whole
    # cache several times in each step.
    return stored(update_slice(cache, new, index, 2))


def stored(x: Tensor) -> Tensor:
    """On a CPU, keeps XLA from merging the op that made `x` with those that read it."""
    if not in_xla() or has_accelerator():
        return x
    return xla.optimization_barrier(x)[0]


def _stored_by_rows(x: Tensor) -> Tensor:
    """Like `stored`, and XLA cannot choose another order for the values.

    It would keep a transposed matrix by columns, and transpose it for each reader.
    """
    if not in_xla() or has_accelerator():
        return x
    return tf.reshape(stored(tf.reshape(x, [-1])), tf.shape(x))


def matmul(x: Tensor, y: Tensor, transposed: bool = False) -> Tensor:
    """Returns `x @ y`, or if `transposed`, `x @ y.T` without a copy of `y`."""
    return tf.matmul(x, y, transpose_b=transposed)


attend = attention_with(matmul)


def attend_live(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
) -> Tensor:
    """`attend`, arranged to suit a CPU where there are many keys.

    Export uses the plain `attend` instead, as it uses `matmul` in place of `dense`.
    """
    is_long = queries.shape.is_fully_defined() and (keys.shape[2] or 0) >= _MANY_KEYS
    if not is_long or not is_tracing() or has_accelerator():
        return attend(queries, keys, values, bias, scale)
    num_queries = queries.shape[2]
    if in_xla() and num_queries <= _FEW_QUERIES:
        return attention_with(_keys_on_the_left)(queries, keys, values, bias, scale)
    if not in_xla() and num_queries * keys.shape[2] >= _MANY_SCORES:
        return _attend_head_by_head(queries, keys, values, bias, scale)
    return attend(queries, keys, values, bias, scale)


def _keys_on_the_left(queries: Tensor, keys: Tensor, transposed: bool) -> Tensor:
    """Returns `queries @ keys.T` in a form for which XLA does not repack the keys."""
    product = tf.matmul(keys, tf.linalg.matrix_transpose(queries))
    return tf.linalg.matrix_transpose(stored(product))


def _attend_head_by_head(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
) -> Tensor:
    """One head's scores fit the processor's cache, and their memory is reused."""
    num_rows, num_heads = queries.shape[:2]

    def attend_one(index: Tensor) -> Tensor:
        row = index // num_heads
        head = index % num_heads
        inputs = (x[row, head] for x in (queries, keys, values))
        head_bias = None if bias is None else bias[row, head % bias.shape[1]]
        return attend(*inputs, head_bias, scale)

    attended = tf.map_fn(
        attend_one,
        tf.range(num_rows * num_heads),
        fn_output_signature=values.dtype,
        parallel_iterations=2,
    )
    return tf.reshape(attended, (*queries.shape[:3], values.shape[3]))


def dense(x: Tensor, kernel: Tensor, transposed: bool = False) -> Tensor:
    """A `matmul` of few rows `[R, in]` and large weights, arranged to suit a CPU.

    Export uses the plain `matmul` instead, since TFLite packs and quantizes only that.
    """
    if transposed:
        # With the weights on the left, they are not repacked at each call.
        product = tf.matmul(kernel[None], tf.transpose(x)[None])[0]
        if in_xla():  # Otherwise XLA may fold the transpose, and swap the sides back.
            (product,) = xla.optimization_barrier(product)
        return _stored_by_rows(tf.transpose(product))
    if x.shape[0] != 1 or not in_xla():
        return tf.matmul(x, kernel)
    # For a single row XLA generates code for each product, which runs on one thread.
    # The two forms below avoid that.
    input_size, output_size = kernel.shape
    if input_size * output_size < _SMALL_KERNEL:
        # With a second row XLA calls a library's routine, which costs no more.
        return tf.matmul(tf.pad(x, [[0, 1], [0, 0]]), kernel)[:1]
    if input_size % 64:
        return tf.matmul(x, kernel)
    x_chunks = tf.reshape(x, (-1, 1, 64))
    kernel_chunks = tf.reshape(kernel, (input_size // 64, 64, -1))
    return tf.reduce_sum(tf.matmul(x_chunks, kernel_chunks), axis=0)


def xor(x: Tensor, y: Tensor) -> Tensor:
    return tf.bitwise.bitwise_xor(x, y)


def xor_shift(x: Tensor, bits: int) -> Tensor:
    """Returns `x ^ (x >> bits)`, for unsigned 32-bit words."""
    return xor(x, tf.bitwise.right_shift(x, np.uint32(bits)))


def float_from_bits(x: Tensor) -> Tensor:
    """Reinterprets the bits of int32 numbers as float32."""
    return tf.bitcast(x, tf.float32)


def pad_to_length(x: Tensor, length: int | Tensor, axis: int) -> Tensor:
    """Pads the end of `axis` with zeros. The old and the new length may be dynamic."""
    end_of_axis = np.zeros((len(x.shape), 2), "int32")
    end_of_axis[axis, 1] = 1
    padded = tf.pad(x, end_of_axis * (length - tf.shape(x)[axis]))
    static_length = length if isinstance(length, int) else None
    padded.set_shape([*x.shape[:axis], static_length, *x.shape[axis + 1 :]])
    return padded


def to_ragged(x: Tensor, lengths: Tensor) -> Tensor:
    return tf.RaggedTensor.from_tensor(x, lengths=tf.cast(lengths, tf.int64))


def to_row(x: Tensor, length: Tensor) -> Tensor:
    return x[:length]


def register_dataclass(cls: Class) -> Class:
    untyped: Any = cls  # TensorFlow's protocol is not part of the class's type.
    untyped.__tf_flatten__ = lambda self: (None, tuple(vars(self).values()))
    untyped.__tf_unflatten__ = classmethod(lambda cls, _, fields: cls(*fields))
    return cls


def known_value(x: Tensor) -> np.ndarray | None:
    """Returns `x` as an array, or `None` if it is known only when the graph runs."""
    value = tf.get_static_value(x)
    return None if value is None else np.asarray(value)


def require(condition: Tensor, message: str) -> None:
    """Checks that all of `condition` holds: now if it is known, else in the graph.

    XLA and TFLite drop a check in the graph, so results must stay defined without it.
    """
    value = known_value(condition)
    if value is None:
        tf.debugging.Assert(tf.reduce_all(condition), [message])
    elif not value.all():
        raise ValueError(message)
