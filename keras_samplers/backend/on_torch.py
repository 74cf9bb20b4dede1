"""PyTorch: the native ops. Only a loop's test waits for the device."""

import contextlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch
from keras import ops
from torch.nn import functional

from keras_samplers._typing import Tensor, Tree
from keras_samplers.backend.defaults import (  # noqa: F401
    Replicas,
    close_over,
    dense,
    matmul,
    mix,
    next_seed,
    outside_trace,
    register_dataclass,
    repair_unless,
    require,
    split_words,
    subroutine,
    to_ragged,
    to_row,
    untouched,
    user_function,
    value_of,
    while_loop,
    xor,
)
from keras_samplers.backend.mode import Mode
from keras_samplers.backend.torch_control import (  # noqa: F401
    Compiled,
    compiles,
    is_tracing,
    repeat,
    retry,
    step_mode,
)


def output_shapes(function: Callable[[], Tree]) -> list[tuple[int, ...] | None]:
    with torch.no_grad():
        leaves = keras.tree.flatten(function())
    return [None if x is None else tuple(x.shape) for x in leaves]


def effective_mode(mode: Mode) -> Mode:
    return Mode.EAGER


def has_accelerator() -> bool:
    return ops.zeros(()).device.type != "cpu"


def on_device_of(x: Any) -> contextlib.AbstractContextManager[Any]:
    return (
        keras.device(str(x.device)) if torch.is_tensor(x) else contextlib.nullcontext()
    )


def choose(
    sound: Any, fast: Callable[[], Tensor], safe: Callable[[], Tensor]
) -> Tensor:
    return safe()


def known_value(x: Tensor) -> np.ndarray:
    return ops.convert_to_numpy(x)


def constant(array: np.ndarray) -> Tensor:
    return ops.convert_to_tensor(array)


def arange(*bounds: int) -> Tensor:
    return ops.arange(*bounds, dtype="int32")


def argmax(x: Tensor) -> Tensor:
    return x.argmax(-1).int()


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # `topk` orders ties as it likes, so it gets keys that hold the index too.
    bits = (x + 0.0).view(torch.int32).long()
    order = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    keys = order * 2**32 - torch.arange(x.shape[-1], device=x.device)
    indices = keys.topk(k).indices
    return x.gather(-1, indices), indices.int()


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    indices = ops.convert_to_tensor(indices)
    taken = x.index_select(axis, indices.reshape(-1))
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def gather_each(x: Tensor, indices: Tensor) -> Tensor:
    rows = torch.arange(len(x), device=x.device)
    return x[rows if indices.ndim == 1 else rows[:, None], indices]


def scatter_add(places: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add_(0, places, values)


def scatter_max(places: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).scatter_reduce_(0, places.long(), values, "amax")


def place(start: Tensor, count: int, length: int) -> Tensor:
    return start.clamp(0, length - count) + torch.arange(count, device=start.device)


def update(x: Tensor, new: Tensor, start: Tensor, axis: int) -> Tensor:
    return x.index_copy(axis, place(start, new.shape[axis], x.shape[axis]), new)


def overwrite(cache: Tensor, new: Tensor, place: Tensor) -> Tensor:
    return cache.index_copy_(2, place, new)


swap_axes = torch.transpose


def reshape(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`shape` begins with -1. A view that changes nothing would still cost an op."""
    return x if x.shape[1:] == shape[1:] else x.reshape(shape)


def cast(x: Tensor, dtype: Any) -> Tensor:
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    return x if x.dtype is dtype else x.to(dtype)


def swap_halves(x: Tensor) -> Tensor:
    return x.roll(x.shape[-1] // 2, -1)


def normalize(x: Tensor, scale: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    if bias is None:
        return functional.rms_norm(x, scale.shape, scale, epsilon)
    return functional.layer_norm(x, scale.shape, scale, bias, epsilon)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
) -> Tensor:
    if bias.dtype is not queries.dtype:  # A row of -inf alone would give NaN.
        bias = bias.clamp_min(torch.finfo(queries.dtype).min / 2).to(queries.dtype)
    return functional.scaled_dot_product_attention(
        queries, keys, values, bias, scale=scale
    )


# PyTorch has no arithmetic on uint32, but int32 wraps around to the same bits.
def word(x: Tensor) -> Tensor:
    return ops.cast(x, "int32")


def word_constant(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def xor_shift(x: Tensor, bits: int) -> Tensor:
    return x ^ ((x >> bits) & (2 ** (32 - bits) - 1))


def float_from_bits(x: Tensor) -> Tensor:
    return x.view(torch.float32)
