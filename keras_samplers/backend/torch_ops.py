"""`keras.ops` for PyTorch, with native forms of the ops that every step uses.

Keras copies each Python number to the device, which waits for all the work before it.
Its checks also take several times as long as a small op. These forms give the same
values and dtypes without either cost. Any other name is that of `keras.ops`.
"""

from typing import Any

import keras
import torch

from keras_samplers.datatypes.aliases import Tensor


def __getattr__(name: str) -> Any:
    return getattr(keras.ops, name)


def _tensor(x: Tensor) -> torch.Tensor:
    return x if isinstance(x, torch.Tensor) else keras.ops.convert_to_tensor(x)


def _tensor_or_number(x: Tensor) -> Tensor:
    return x if isinstance(x, int | float) else _tensor(x)


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    result = torch.where(_tensor(condition), _tensor_or_number(x), _tensor_or_number(y))
    both_ints = isinstance(x, int) and isinstance(y, int)
    return result.int() if both_ints and result.dtype is torch.int64 else result


def maximum(x: Tensor, y: Tensor) -> Tensor:
    return _tensor(x).clamp_min(_tensor_or_number(y))


def minimum(x: Tensor, y: Tensor) -> Tensor:
    return _tensor(x).clamp_max(_tensor_or_number(y))


def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return minimum(maximum(x, low), high)


def logical_and(x: Tensor, y: Tensor) -> Tensor:
    return torch.logical_and(_tensor(x), _tensor(y))


def logical_not(x: Tensor) -> Tensor:
    return torch.logical_not(_tensor(x))


def abs(x: Tensor) -> Tensor:
    return _tensor(x).abs()


def exp(x: Tensor) -> Tensor:
    return _tensor(x).exp()


def any(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _tensor(x).any(axis, keepdims)


def max(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _tensor(x).amax(() if axis is None else axis, keepdims)


def sum(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    x = _tensor(x)
    return x.sum(axis, keepdims, dtype=_sum_dtype(x))


def cumsum(x: Tensor, axis: int) -> Tensor:
    x = _tensor(x)
    return x.cumsum(axis, dtype=_sum_dtype(x))


def _sum_dtype(x: torch.Tensor) -> torch.dtype:
    return torch.int32 if x.dtype is torch.bool else x.dtype


def cast(x: Tensor, dtype: str | torch.dtype) -> Tensor:
    x = _tensor(x)
    if isinstance(dtype, str):
        dtype = getattr(torch, dtype)
    return x if x.dtype is dtype else x.to(dtype)


def reshape(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return _tensor(x).reshape(shape)
