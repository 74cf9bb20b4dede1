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


def resize_axis(x: Tensor, length: int, axis: int) -> Tensor:
    """`x` cut, or padded with zeros, to `length` along `axis`."""
    if x.shape[axis] == length:
        return x
    if x.shape[axis] > length:
        return x[(slice(None),) * axis + (slice(length),)]
    widths = [[0, 0]] * len(x.shape)
    widths[axis] = [0, length - x.shape[axis]]
    return ops.pad(x, widths)


class KVCache(NamedTuple):
    """B prompts with S slots each. Without beams, each row is a prompt with one."""

    layers: tuple[tuple[Tensor, Tensor], ...]  # Keys and values `[B, heads, L, S * D]`.
    beam_slots: Tensor | None  # int32 [B * S, L]: the slot of each ancestor.

    def with_slots(self, slots: int) -> "KVCache":
        """A cache of one slot, with room for more."""
        room = [[0, 0], [0, 0], [0, 0], [0, self.layers[0][0].shape[3] * (slots - 1)]]
        layers = tuple((ops.pad(k, room), ops.pad(v, room)) for k, v in self.layers)
        zeros = ops.zeros_like(layers[0][0][:, 0, :, 0], dtype="int32")
        return KVCache(layers, rows.repeat(zeros, slots))

    def reorder(self, parents: Tensor) -> "KVCache":
        if self.beam_slots is None:
            return rows.take(self, parents)
        return self._replace(beam_slots=rows.take(self.beam_slots, parents))

    def resize(self, length: int) -> "KVCache":
        resized, slots = self._map(lambda x: resize_axis(x, length, 2)), self.beam_slots
        return resized._replace(
            beam_slots=None if slots is None else resize_axis(slots, length, 1)
        )

    def first_row(self, places: np.ndarray, head_size: int) -> "KVCache":
        """The first slot of the first prompt, with its `places` moved to the front."""
        own = self._map(lambda x: x[:1, :, :, :head_size])
        if np.array_equal(places, np.arange(len(places))):
            return own
        indices = ops.convert_to_tensor(places, "int32")
        return own._map(lambda x: backend.gather(x, indices, axis=2))

    def spread(self, position_ids: Tensor) -> "KVCache":
        """From one row to B, which take the positions `position_ids` `[B, L]` of it."""
        return self._map(
            lambda x: ops.transpose(
                backend.gather(x[0], position_ids, axis=1), (1, 0, 2, 3)
            )
        )

    def _map(self, function: Callable[[Tensor], Tensor]) -> "KVCache":
        return KVCache(tuple((function(k), function(v)) for k, v in self.layers), None)
