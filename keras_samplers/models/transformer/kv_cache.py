"""A KV cache that is written in place and never reordered.

The beams of a prompt share one cache, with a slot for each beam at each position. A
beam records which slot holds each of its ancestors, and attends to those alone. So
reordering beams moves integers, not keys and values, and the prompt is stored once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.alignment import resize_axis

Layers = tuple[tuple[Tensor, Tensor], ...]  # Keys and values, for each block.


def _each(function: Callable[[Tensor], Tensor], layers: Layers) -> Layers:
    return tuple((function(keys), function(values)) for keys, values in layers)


class Source(NamedTuple):
    """An encoder's output as cross-attention reads it, once for each prompt."""

    layers: Layers  # `[B, heads, S, D]`
    mask: Tensor  # int32 [B, S]

    def resize(self, length: int) -> "Source":
        layers = _each(lambda x: resize_axis(x, length, 2), self.layers)
        return Source(layers, resize_axis(self.mask, length, 1))


class KVCache(NamedTuple):
    """B prompts with S slots each. Without beams, each row is a prompt with one."""

    layers: Layers  # `[B, heads, L, S * D]`
    beam_slots: Tensor | None = None  # int32 [B * S, L]: the slot of each ancestor.
    source: Source | None = None

    def with_slots(self, slots: int) -> "KVCache":
        """A cache of one slot, with room for more."""
        wide = self._map(lambda x: resize_axis(x, x.shape[3] * slots, 3))
        zeros = ops.zeros_like(self.layers[0][0][:, 0, :, 0], dtype="int32")
        return wide._replace(beam_slots=rows.repeat(zeros, slots))

    def repeat(self, times: int) -> "KVCache":
        return self._replace(layers=rows.repeat(self.layers, times))

    def reorder(self, parents: Tensor) -> "KVCache":
        if self.beam_slots is None:
            return self._replace(layers=rows.take(self.layers, parents))
        return self._replace(beam_slots=rows.take(self.beam_slots, parents))

    def along_time(self, change: Callable[[Tensor, int], Tensor]) -> "KVCache":
        """With `change(x, axis)` for each tensor that has the buffer's positions."""
        slots = None if self.beam_slots is None else change(self.beam_slots, 1)
        return self._map(lambda x: change(x, 2))._replace(beam_slots=slots)

    def resize(self, length: int) -> "KVCache":
        return self.along_time(lambda x, axis: resize_axis(x, length, axis))

    def first_row(self, places: np.ndarray) -> "KVCache":
        """The first slot of the first prompt, with its `places` moved to the front."""
        prompts = self.layers[0][0].shape[0]
        slots = 1 if self.beam_slots is None else self.beam_slots.shape[0] // prompts
        own = KVCache(self.layers)._map(lambda x: x[:1, :, :, : x.shape[3] // slots])
        if np.array_equal(places, np.arange(len(places))):
            return own
        indices = ops.convert_to_tensor(places, "int32")
        return own._map(lambda x: backend.gather(x, indices, axis=2))

    def spread(self, position_ids: Tensor) -> "KVCache":
        """From one row to B, which take the positions `position_ids` `[B, L]` of it."""
        return self._map(
            lambda x: backend.swap_axes(backend.gather(x[0], position_ids, 1), 0, 1)
        )

    def _map(self, function: Callable[[Tensor], Tensor]) -> "KVCache":
        return self._replace(layers=_each(function, self.layers))
