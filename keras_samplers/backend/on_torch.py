"""The PyTorch backend: native ops. Only a loop's condition waits for the device.

The TensorFlow modules and `defaults.py` document these functions.
"""

import contextlib
import functools
from collections.abc import Callable

import keras
import numpy as np
import torch
from torch.nn import functional

from keras_samplers.backend import torch_ops as ops
from keras_samplers.backend.defaults import (  # noqa: F401
    Replicas,
    close_over,
    dense,
    has_dynamic_shapes,
    matmul,
    next_seed,
    outside_trace,
    register_dataclass,
    repair_unless,
    require,
    softmax_weighted_sum,
    split_words,
    stored,
    subroutine,
    to_ragged,
    to_row,
    user_function,
    value_of,
    while_loop,
    without_autograph,
    xor,
)
from keras_samplers.backend.mode import Mode
from keras_samplers.backend.torch_checksum import checksum_function  # noqa: F401
from keras_samplers.backend.torch_control import (  # noqa: F401
    CompiledFunction,
    compiles,
    is_tracing,
    pure_loop,
    repeat,
    retry,
    step_mode,
)
from keras_samplers.backend.torch_lookups import checked_lookups  # noqa: F401
from keras_samplers.datatypes.aliases import Tensor, Tree


def output_shapes(function: Callable[[], Tree]) -> list[tuple[int, ...] | None]:
    with torch.no_grad():
        leaves = keras.tree.flatten(function())
    return [None if leaf is None else tuple(leaf.shape) for leaf in leaves]


def effective_mode(mode: Mode) -> Mode:
    return Mode.EAGER


def has_accelerator() -> bool:
    return ops.zeros(()).device.type != "cpu"


def on_device_of(x: object) -> contextlib.AbstractContextManager[object]:
    if isinstance(x, torch.Tensor):
        return keras.device(str(x.device))
    return contextlib.nullcontext()


def shortcut_if(
    condition: Callable[[], Tensor],
    shortcut: Callable[[], Tensor],
    general: Callable[[], Tensor],
) -> Tensor:
    return general()


def known_value(x: Tensor) -> np.ndarray:
    return ops.convert_to_numpy(x)


def constant(array: np.ndarray) -> Tensor:
    # Each copy to the device would wait for it, so equal arrays share one.
    return _constant(array.tobytes(), array.dtype, array.shape, ops.empty(()).device)


@functools.lru_cache
def _constant(
    data: bytes, dtype: np.dtype, shape: tuple[int, ...], device: torch.device
) -> Tensor:
    return torch.tensor(np.frombuffer(data, dtype).reshape(shape), device=device)


def arange(*bounds: int) -> Tensor:
    return ops.arange(*bounds, dtype="int32")


def argmax(x: Tensor) -> Tensor:
    return x.argmax(-1).int()


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # `topk` breaks ties arbitrarily, so it ranks int64 keys that hold the index too.
    bits = (x + 0.0).view(torch.int32).long()  # Adding 0.0 turns -0.0 into 0.0.
    order = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    keys = order * 2**32 - torch.arange(x.shape[-1], device=x.device)
    indices = keys.topk(k).indices
    return x.gather(-1, indices), indices.int()


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if isinstance(indices, int):
        return x.select(axis, indices)
    indices = ops.convert_to_tensor(indices)
    taken = x.index_select(axis, indices.reshape(-1))
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def gather_each(x: Tensor, indices: Tensor) -> Tensor:
    rows = torch.arange(len(x), device=x.device)
    return x[rows if indices.ndim == 1 else rows[:, None], indices]


def scatter_add(indices: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add_(0, indices, values)


def scatter_max(indices: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).scatter_reduce_(0, indices.long(), values, "amax")


def write_index(start: Tensor, count: int, length: int) -> Tensor:
    return start.clamp(0, length - count) + torch.arange(count, device=start.device)


def update_slice(x: Tensor, new: Tensor, start: Tensor, axis: int) -> Tensor:
    index = write_index(start, new.shape[axis], x.shape[axis])
    return x.index_copy(axis, index, new)


def write_cache(cache: Tensor, new: Tensor, index: Tensor) -> Tensor:
    return cache.index_copy_(2, index, new)


swap_axes = torch.transpose


def reshape(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Reshapes `x` to `shape`, whose first size must be -1."""
    # Skip a reshape that changes nothing, since even a view costs an op.
    return x if x.shape[1:] == shape[1:] else x.reshape(shape)


cast = ops.cast


def swap_halves(x: Tensor) -> Tensor:
    return x.roll(x.shape[-1] // 2, -1)


def normalize(x: Tensor, scale: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    if bias is None:
        return functional.rms_norm(x, scale.shape, scale, epsilon)
    return functional.layer_norm(x, scale.shape, scale, bias, epsilon)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float
) -> Tensor:
    if bias is not None and bias.dtype is not queries.dtype:
        # A narrower type could turn a whole row into -inf, which would give NaN.
        bias = bias.clamp_min(torch.finfo(queries.dtype).min / 2).to(queries.dtype)
    return functional.scaled_dot_product_attention(
        queries, keys, values, bias, scale=scale
    )


attend_live = attend


# PyTorch has no arithmetic on uint32, but int32 wraps around to the same bits.
def to_word(x: Tensor) -> Tensor:
    return ops.cast(x, "int32")


def word_constant(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def xor_shift(x: Tensor, bits: int) -> Tensor:
    return x ^ ((x >> bits) & (2 ** (32 - bits) - 1))


def float_from_bits(x: Tensor) -> Tensor:
    return x.view(torch.float32)
