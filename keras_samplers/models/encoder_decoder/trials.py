"""Runs an `EncoderDecoder` on small inputs, outside any graph."""

import bisect
import dataclasses
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.models.encoder_decoder import sliding_windows
from keras_samplers.models.encoder_decoder.model import (
    TARGET_IDS,
    TARGET_MASK,
    EncoderDecoder,
)
from keras_samplers.text.encoder_decoder_spec import Shape
from keras_samplers.text.prompt_batch import SOURCE_FLOATS, SOURCE_IDS, SOURCE_MASK

# A weight below this is taken to be closed at its start, and to open in training.
_NEGLIGIBLE_WEIGHT = 1e-3


@dataclasses.dataclass(frozen=True)
class Trial:
    """A batch to try a model on. Only a source of ids has a mask.

    Attributes:
        source: int32 ids or float32 values, `[rows, ...]`.
        target: int32 `[rows, length]`.
    """

    source: np.ndarray
    target: np.ndarray
    source_mask: np.ndarray | None = None
    target_mask: np.ndarray | None = None

    @classmethod
    def of_shape(
        cls, source_shape: Shape, takes_ids: bool, target_length: int, start_id: int
    ) -> "Trial":
        """One row. Its ids are 1, which any vocabulary has, after the start token."""
        target = np.ones((1, target_length), "int32")
        target[0, 0] = start_id
        if takes_ids:
            return cls(np.ones((1, *source_shape), "int32"), target)
        values = np.random.default_rng(0).uniform(0.1, 0.9, (1, *source_shape))
        return cls(values.astype("float32"), target)

    def with_source(self, source: np.ndarray) -> "Trial":
        return dataclasses.replace(self, source=source)

    def with_source_shape(self, shape: Shape) -> "Trial":
        return self.with_source(np.resize(self.source, (len(self.source), *shape)))

    def with_target_length(self, length: int) -> "Trial":
        target = np.resize(self.target, (len(self.target), length))
        return dataclasses.replace(self, target=target)

    def doubled(self) -> "Trial":
        """The same row twice."""
        return Trial(self.source.repeat(2, axis=0), self.target.repeat(2, axis=0))

    def tensors(self) -> dict[str, np.ndarray]:
        """The inputs, under the keys that an `EncoderDecoder` and its adapter take."""

        def mask_for(ids: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
            return np.ones(ids.shape, bool) if mask is None else mask

        arrays = {
            TARGET_IDS: self.target,
            TARGET_MASK: mask_for(self.target, self.target_mask),
        }
        if self.source.dtype == "float32":
            arrays[SOURCE_FLOATS] = self.source
        else:
            arrays[SOURCE_IDS] = self.source
            arrays[SOURCE_MASK] = mask_for(self.source, self.source_mask)
        return tree.map_structure(ops.convert_to_tensor, arrays)

    def run(
        self,
        net: EncoderDecoder,
        scope: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> np.ndarray:
        """Returns the model's float32 output. It may raise anything."""
        with scope(), sliding_windows.checked(net):
            output = net(self.tensors(), training=False)
        return ops.convert_to_numpy(ops.cast(output, "float32"))

    def works(self, net: EncoderDecoder) -> bool:
        """Whether the model can read this batch, with no index beyond any table."""
        try:
            output = self.run(net, backend.checked_lookups)
        except Exception:  # Each backend and layer raises another kind.
            return False
        return output.shape[:2] == self.target.shape and not np.isnan(output).any()


def largest_working(
    works: Callable[[int], bool], working: int, ceiling: int, hints: Iterable[int]
) -> int | None:
    """Finds the largest size that `works`, or returns `None` if even `ceiling` does.

    Args:
        works: Tries a size. It holds up to some size, and for none above.
        working: A size that is known to work.
        ceiling: The largest size to try.
        hints: Likely answers. They are tried first, since each trial is slow.
    """
    if works(ceiling):
        return None
    failing = ceiling
    likely = sorted({size + step for size in hints for step in (0, 1)})
    for candidates in (likely, range(ceiling)):
        sizes = [working, *(x for x in candidates if working < x < failing), failing]
        last = len(sizes) - 1
        index = bisect.bisect_left(sizes, True, 1, last, key=lambda x: not works(x))
        working, failing = sizes[index - 1], sizes[index]
    return working


def opened_weights(layer: keras.Layer) -> keras.StatelessScope:
    """A scope in which the weights that are still zero have random values.

    A path that such a weight closes may open in training, so a trial must see it.
    """
    rng = np.random.default_rng(0)
    mapping = [
        (weight, rng.uniform(0, 0.1, weight.shape).astype("float32"))
        for weight in layer.weights
        if keras.backend.is_float_dtype(weight.dtype)
        and ops.max(ops.abs(weight)) < _NEGLIGIBLE_WEIGHT
    ]
    return keras.StatelessScope(mapping)
