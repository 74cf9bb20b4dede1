"""What a backend gets unless it has something better: plain Python and `keras.ops`."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from keras import ops

from keras_samplers._typing import Tensor, Tree
from keras_samplers.backend.mode import Mode

T = TypeVar("T")


def untouched(function: T) -> T:
    return function


def user_function(function: T) -> T:
    return function


def register_dataclass(cls: T) -> T:
    """Lets a frozen dataclass of tensors leave a compiled function."""
    return cls


def outside_trace(make: Callable[[], T]) -> T:
    return make()


def effective_mode(mode: Mode) -> Mode:
    return mode


def on_device_of(x: Any) -> contextlib.AbstractContextManager[Any]:
    """A scope in which new tensors go where `x` is."""
    return contextlib.nullcontext()


def next_seed(generator: Any) -> Tensor:
    return generator.next()


def while_loop(condition: Callable[[T], Tensor], body: Callable[[T], T], state: T) -> T:
    while condition(state):
        state = body(state)
    return state


def close_over(
    function: Callable[..., Tree], *args: Tree
) -> tuple[Callable[..., Tree], list[tuple[int | None, ...]]]:
    return function, []


def repair_unless(
    sound: Callable[[], Tensor], repair: Callable[[Tensor], Tensor], x: Tensor
) -> Tensor:
    return repair(x)


def require(condition: Tensor, message: str) -> None:
    if not ops.all(condition):
        raise ValueError(message)


def to_ragged(x: Tensor, lengths: Tensor) -> Any:
    """The start of each row, as a ragged tensor or as lists."""
    rows = zip(ops.convert_to_numpy(x), ops.convert_to_numpy(lengths), strict=True)
    return [row[:length].tolist() for row, length in rows]


def to_row(x: Tensor, length: Tensor) -> Any:
    """The start of a single row."""
    return to_ragged(x[None], length[None])[0]


def constant(array: np.ndarray) -> Tensor:
    """`array`, as a tensor wherever it could not stand beside one in an expression."""
    return array


def arange(start: int, stop: int | None = None) -> Tensor:
    """An int32 `constant` of consecutive numbers."""
    return np.arange(start, stop, dtype="int32")


def word(x: Tensor) -> Tensor:
    """32 bits, on which sums and products wrap around."""
    return ops.cast(x, "uint32")


def word_constant(value: int) -> Any:
    return np.uint32(value)


def xor(x: Tensor, y: Tensor) -> Tensor:
    return x ^ y


def split_words(x: Tensor) -> Tensor:
    """The low and high 32 bits of integers, on a new last axis of int32."""
    if "int64" in str(x.dtype):
        x = ops.cast(x, "int64")
        return ops.cast(ops.stack([x, x // 2**32], axis=-1), "int32")
    # TFLite cannot divide int64, and JAX has none.
    return ops.stack([ops.cast(x, "int32"), -ops.cast(x < 0, "int32")], axis=-1)


def scatter_add(places: Tensor, values: Tensor, size: Tensor) -> Tensor:
    """Sums `values` `[n]` into zeros `[size]`."""
    return ops.scatter(places[:, None], values, (size,))


def scatter_max(places: Tensor, values: Tensor, size: Tensor) -> Tensor:
    """`[size]`: the largest of `values` `[n]` at each place; at most 0 without any."""
    return ops.segment_max(values, places, size)


def matmul(x: Tensor, y: Tensor, transposed: bool = False) -> Tensor:
    return x @ (y.mT if transposed else y)


dense = matmul


def step_mode(mode: Mode | None) -> Mode | None:
    """`Mode.STEP` where `mode` asks to compile a loop that runs in Python."""
    return None


def subroutine(function: T, inline: bool = False) -> T:
    """`function`, which within one trace is traced once for like arguments.

    Arguments are alike if their tensors have the same shapes, and all else is equal.
    `inline` leaves an optimizer free to copy it into each place that calls it.
    """
    return function


# A transformer runs these in each layer, where in eager code `keras.ops` costs more
# than the op itself.
cast, reshape = ops.cast, ops.reshape
value_of = ops.convert_to_tensor


def swap_axes(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(len(x.shape)))
    order[first], order[second] = second, first
    return ops.transpose(x, order)


def swap_halves(x: Tensor) -> Tensor:
    """The second half of the last axis, and then the first."""
    half = x.shape[-1] // 2
    return ops.concatenate([x[..., half:], x[..., :half]], -1)


def normalize(x: Tensor, scale: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    """Layer normalization of the last axis, or without a `bias`, RMS normalization."""
    if bias is not None:
        x = x - ops.mean(x, axis=-1, keepdims=True)
    x = x * ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + epsilon) * scale
    return x if bias is None else x + bias


def mix(scores: Tensor, bias: Tensor, values: Tensor) -> Tensor:
    """The mean of `values` under the softmax of `scores + bias`, taken in float32."""
    weights = ops.softmax(ops.cast(scores, "float32") + bias)
    return ops.cast(weights, values.dtype) @ values


def attention_with(matmul: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def attend(
        queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
    ) -> Tensor:
        """Scaled dot-product attention. All have a batch and a head axis first."""
        queries = queries if scale == 1.0 else queries * scale
        return mix(matmul(queries, keys, transposed=True), bias, values)

    return attend


attend = attention_with(matmul)


def place(start: Tensor, count: int, length: int) -> Tensor:
    """For `overwrite`: `count` positions from `start`, or as near as they fit."""
    return start


class Replicas:
    """The devices or machines among which a `Generator` splits its prompts."""

    count = 1
    """How many batches run side by side."""
    rows = 1
    """What the rows of a batch must be a multiple of."""

    def __init__(self, model: Any) -> None:
        """For the strategy or distribution that is in force for `model`."""

    def place(self, x: Tensor) -> Tensor:
        """Lays out a tensor that has a row for each of a batch's."""
        return x

    def map(self, work: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        """`work(i)` for each replica, on every machine. All give the same shape."""
        return [work(0)]
