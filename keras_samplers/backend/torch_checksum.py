"""Checksums of weights on PyTorch. `checksums.py` explains the method."""

import functools
import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import torch

from keras_samplers.backend import checksums
from keras_samplers.datatypes.aliases import Tensor

_WORDS_PER_BLOCK = 2**23


def checksum_function(weights: Sequence[keras.Variable]) -> Callable[[], bytes]:
    def checksum() -> bytes:
        blocks = [block for weight in weights for block in _blocks(weight.value)]
        if not all(block.is_cpu for block in blocks):
            sums = [_sum_on_device(block) for block in blocks]
            return np.array([total.item() for total in sums]).tobytes()
        return checksums.on_host(block.numpy() for block in blocks)

    return checksum


def _blocks(weight: Tensor) -> Sequence[Tensor]:
    """The weight's words, in blocks of rows. That bounds the size of an int64 copy."""
    matrix = weight.detach().reshape(checksums.matrix_shape(weight.shape)).contiguous()
    words = matrix.view(torch.int8)
    if words.shape[1] % 4 == 0:
        words = words.view(torch.int32)
    return words.split(math.ceil(_WORDS_PER_BLOCK / words.shape[1]))


def _sum_on_device(words: Tensor) -> Tensor:
    row_keys, column_keys = _keys_on(words.device, *words.shape)
    return ((words * column_keys).sum(1) * row_keys).sum()


@functools.cache
def _keys_on(device: torch.device, rows: int, columns: int) -> list[Tensor]:
    return [torch.as_tensor(x, device=device) for x in checksums.keys(rows, columns)]
