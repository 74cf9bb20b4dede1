"""PyTorch: eager and without gradients. Only a loop's test waits for the device."""

import contextlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch
from keras import ops

from keras_samplers._typing import Tensor, Tree
from keras_samplers.backend.defaults import (  # noqa: F401
    Replicas,
    close_over,
    dense,
    matmul,
    next_seed,
    outside_trace,
    register_dataclass,
    repair_unless,
    require,
    split_words,
    to_ragged,
    to_row,
    untouched,
    user_function,
    while_loop,
    xor,
)
from keras_samplers.backend.mode import Mode


def compiles(mode: Mode) -> bool:
    return False


class Compiled:
    def __call__(self, mode: Mode, function: Callable[..., Tree], *args: Tree) -> Tree:
        with torch.no_grad():
            return function(*args)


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


def repeat(
    times: int, condition: Any, body: Callable[[Tree], Tree], state: Tree
) -> Tree:
    for _ in range(times):
        state = body(state)
    return state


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


def update(x: Tensor, new: Tensor, start: Tensor, axis: int) -> Tensor:
    count = new.shape[axis]
    places = start.clamp(0, x.shape[axis] - count) + torch.arange(
        count, device=x.device
    )
    return x.index_copy(axis, places, new)


# PyTorch has no arithmetic on uint32, but int32 wraps around to the same bits.
def word(x: Tensor) -> Tensor:
    return ops.cast(x, "int32")


def word_constant(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def xor_shift(x: Tensor, bits: int) -> Tensor:
    return x ^ ((x >> bits) & (2 ** (32 - bits) - 1))


def float_from_bits(x: Tensor) -> Tensor:
    return x.view(torch.float32)
