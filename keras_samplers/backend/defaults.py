"""Default implementations, in plain Python and `keras.ops`.

A backend uses these unless it needs, or is faster with, a native form. Functions that
have no docstring here are documented in the TensorFlow modules.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import keras
import numpy as np
from keras import ops

from keras_samplers.backend.mode import Mode
from keras_samplers.backend.shapes import StaticShape
from keras_samplers.datatypes.aliases import Tensor, Tree

T = TypeVar("T")


# Tracing and control flow.


def without_autograph(function: T) -> T:
    return function


def user_function(function: T) -> T:
    return function


def register_dataclass(cls: T) -> T:
    """Lets a compiled function return a frozen dataclass of tensors."""
    return cls


def outside_trace(create: Callable[[], T]) -> T:
    return create()


def has_dynamic_shapes(mode: Mode | None = None) -> bool:
    return False


def effective_mode(mode: Mode) -> Mode:
    return mode


def step_mode(mode: Mode | None) -> Mode | None:
    """Returns the mode for compiling a loop's body on its own, or `None` not to.

    Only PyTorch, whose loops run in Python, does that: it returns `Mode.STEP` if `mode`
    asks for compilation.
    """
    return None


def subroutine(function: T, inline: bool = False) -> T:
    """Wraps `function` so that, inside a trace, matching calls share one trace of it.

    Two calls match if their tensors have the same shapes and all other arguments are
    equal. `inline` lets an optimizer copy the function into each place that calls it.
    """
    return function


def close_over(
    function: Callable[..., Tree], *args: Tree
) -> tuple[Callable[..., Tree], list[StaticShape]]:
    return function, []


def while_loop(condition: Callable[[T], Tensor], body: Callable[[T], T], state: T) -> T:
    while condition(state):
        state = body(state)
    return state


def repair_unless(
    is_clean: Callable[[], Tensor], repair: Callable[[Tensor], Tensor], x: Tensor
) -> Tensor:
    return repair(x)


def require(condition: Tensor, message: str) -> None:
    if not ops.all(condition):
        raise ValueError(message)


# Creating and converting tensors.


def on_device_of(x: object) -> contextlib.AbstractContextManager[object]:
    """Returns a scope in which new tensors are placed on the device of `x`."""
    return contextlib.nullcontext()


def checked_lookups() -> contextlib.AbstractContextManager[object]:
    """A scope for eager code, in which an index beyond a table raises or gives NaN."""
    return contextlib.nullcontext()


def next_seed(generator: keras.random.SeedGenerator) -> Tensor:
    """Returns the generator's next seed `[2]`, and advances its state."""
    return generator.next()


def to_ragged(x: Tensor, lengths: Tensor) -> Any:
    """Cuts each row of `x` to its length: a ragged tensor on TensorFlow, else lists."""
    rows = zip(ops.convert_to_numpy(x), ops.convert_to_numpy(lengths), strict=True)
    return [row[:length].tolist() for row, length in rows]


def to_row(x: Tensor, length: Tensor) -> Tensor | list[int]:
    """Cuts a single row to `length`: a tensor on TensorFlow, else a list."""
    return to_ragged(x[None], length[None])[0]


def stored(x: Tensor) -> Tensor:
    return x


def constant(array: np.ndarray) -> Tensor:
    """Returns `array` in a form that can be combined with tensors in an expression."""
    return array


def arange(start: int, stop: int | None = None) -> Tensor:
    """Returns consecutive int32 numbers, as a `constant`."""
    return np.arange(start, stop, dtype="int32")


# 32-bit words, for the random hash.


def to_word(x: Tensor) -> Tensor:
    """Casts `x` to a 32-bit type on which sums and products wrap around."""
    return ops.cast(x, "uint32")


def word_constant(value: int) -> np.uint32 | int:
    """Returns an unsigned 32-bit `value` as a scalar of the type of `to_word`."""
    return np.uint32(value)


def xor(x: Tensor, y: Tensor) -> Tensor:
    return x ^ y


def split_words(x: Tensor) -> Tensor:
    """Splits integers into their low and high 32 bits, on a new last axis of int32."""
    if "int64" in str(x.dtype):
        x = ops.cast(x, "int64")
        return ops.cast(ops.stack([x, x // 2**32], axis=-1), "int32")
    # Narrower types are not widened, since TFLite cannot divide int64 and JAX has none.
    return ops.stack([ops.cast(x, "int32"), -ops.cast(x < 0, "int32")], axis=-1)


# Scatters.


def scatter_add(indices: Tensor, values: Tensor, size: Tensor) -> Tensor:
    """Adds `values` `[n]` into zeros `[size]`, at `indices` `[n]`."""
    return ops.scatter(indices[:, None], values, (size,))


def scatter_max(indices: Tensor, values: Tensor, size: Tensor) -> Tensor:
    """Returns `[size]`: the largest of `values` `[n]` at each of `indices` `[n]`.

    An entry that no index names is 0 or negative.
    """
    return ops.segment_max(values, indices, size)


# A transformer runs the following ops in each layer. In eager code the overhead of
# `keras.ops` costs more than such an op itself, so a backend may replace them.

cast = ops.cast
reshape = ops.reshape
value_of = ops.convert_to_tensor


def matmul(x: Tensor, y: Tensor, transposed: bool = False) -> Tensor:
    return x @ (y.mT if transposed else y)


dense = matmul


def swap_axes(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(len(x.shape)))
    order[first], order[second] = second, first
    return ops.transpose(x, order)


def swap_halves(x: Tensor) -> Tensor:
    """Swaps the two halves of the last axis, as rotary embeddings need."""
    half = x.shape[-1] // 2
    return ops.concatenate([x[..., half:], x[..., :half]], -1)


def normalize(x: Tensor, scale: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    """Applies LayerNorm to the last axis, or RMSNorm if `bias` is `None`."""
    if bias is not None:
        x = x - ops.mean(x, axis=-1, keepdims=True)
    x = x * ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + epsilon) * scale
    return x if bias is None else x + bias


def softmax_weighted_sum(scores: Tensor, bias: Tensor, values: Tensor) -> Tensor:
    """Returns `softmax(scores + bias) @ values`, with the softmax taken in float32."""
    scores = ops.cast(scores, "float32")
    weights = ops.softmax(scores if bias is None else scores + bias)
    return ops.cast(weights, values.dtype) @ values


def attention_with(matmul: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Builds `attend` from a backend's `matmul`."""

    def attend(
        queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
    ) -> Tensor:
        """Scaled dot-product attention. Each tensor is `[batch, heads, ...]`.

        `bias` may be `None`.
        """
        if scale != 1.0:
            queries = queries * scale
        scores = matmul(queries, keys, transposed=True)
        return softmax_weighted_sum(scores, bias, values)

    return attend


attend = attention_with(matmul)
attend_live = attend


def write_index(start: Tensor, count: int, length: int) -> Tensor:
    """Returns the index with which `write_cache` writes `count` positions at `start`.

    A write that would leave a cache of `length` positions is shifted so that it fits.
    The form of the index depends on the backend, and all layers can share one.
    """
    return start


class Replicas:
    """The devices or machines among which a `Generator` splits its prompts.

    This default is a single device.

    Args:
        model: The model. The strategy or distribution in force for it is used.

    Attributes:
        count: How many batches run side by side.
        rows: The number of rows in a batch must be a multiple of this.
    """

    count = 1
    rows = 1

    def __init__(self, model: keras.Model) -> None:
        pass

    def shard(self, x: Tensor) -> Tensor:
        """Spreads a tensor that has a batch's rows on axis 0 over the devices."""
        return x

    def map(self, work: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        """Runs `work(i)` on each replica `i`, and gives every machine all the results.

        The results must all have the same shape.
        """
        return [work(0)]
