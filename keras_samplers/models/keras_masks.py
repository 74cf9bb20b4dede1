"""Reads and sets the mask that Keras carries along with a tensor.

Keras has no public function for either, but its layers get masks and compute them.
"""

import keras
from keras import ops

from keras_samplers.datatypes.aliases import Tensor


class _MaskReader(keras.Layer):
    def call(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, x: Tensor, mask: Tensor | None = None) -> None:
        return None


class _MaskWriter(keras.Layer):
    def call(self, tensor_and_mask: list[Tensor]) -> Tensor:
        return ops.copy(tensor_and_mask[0])  # Keras would not replace an earlier mask.

    def compute_mask(
        self, tensor_and_mask: list[Tensor], mask: object = None
    ) -> Tensor:
        return tensor_and_mask[1]


_READER = _MaskReader(name="mask_reader", autocast=False)
_WRITER = _MaskWriter(name="mask_writer", autocast=False)


def mask_of(x: Tensor) -> Tensor | None:
    """Returns the mask that Keras has attached to `x`, if any."""
    return next(iter(_READER(x)), None)


def with_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """Returns `x` with `mask` attached, as if a layer had computed both."""
    return x if mask is None else _WRITER([x, mask])
