"""Lets a decoder keep its KV cache when its embedding is a layer of the user's own."""

import math
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models import keras_masks
from keras_samplers.models.keras_hub.stock import require

_MOST_VALUES = 2**18  # For one token. Beyond that, scoring a text takes gigabytes.
_CHECKED_POSITIONS = 16


class CustomEmbedding(NamedTuple):
    """A layer whose output at a position depends only on that position and its token.

    The layer cannot be told a position. So each token fills a whole row, and we pick
    the output at its position. That costs little beside a transformer's layers.

    Attributes:
        layer: Takes ids `[batch, length]` of the `dtype`.
        length: The most positions that it can read.
    """

    layer: keras.Layer
    dtype: str
    length: int

    def __call__(self, token_ids: Tensor, position_ids: Tensor) -> Tensor:
        rows = ops.expand_dims(token_ids, 1) + ops.zeros((self.length,), "int32")
        positions = ops.minimum(position_ids, self.length - 1)
        return backend.gather_each(self.embed(rows), positions)

    def embed(self, token_ids: Tensor) -> Tensor:
        call = backend.user_function(self.layer)
        return call(ops.cast(token_ids, self.dtype), training=False)

    def check(self, vocab_size: int) -> None:
        """Raises `Unsupported` unless the layer is such, and masks at most the id 0."""
        rng = np.random.default_rng(0)
        shape = math.ceil(vocab_size / self.length), self.length
        ids = np.resize(rng.permutation(vocab_size), shape).astype("int32")
        output = self.embed(ops.convert_to_tensor(ids))
        require(len(output.shape) == 3 and tuple(output.shape[:2]) == shape)
        require(self.length * output.shape[2] <= _MOST_VALUES)
        if (mask := keras_masks.mask_of(output)) is not None:
            require(np.array_equal(ops.convert_to_numpy(mask), ids != 0))

        expected = _as_array(output[0])
        positions = rng.permutation(self.length)[:_CHECKED_POSITIONS].astype("int32")
        alone = self(*map(ops.convert_to_tensor, (ids[0, positions], positions)))
        require(np.allclose(_as_array(alone), expected[positions], 1e-5, 1e-6))
        beginning = self.embed(ops.convert_to_tensor(ids[:1, :2]))[0]
        require(np.allclose(_as_array(beginning), expected[:2], 1e-5, 1e-6))


def _as_array(x: Tensor) -> np.ndarray:
    return ops.convert_to_numpy(ops.cast(x, "float32"))
