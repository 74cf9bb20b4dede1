"""A KV cache that is written in place and never reordered.

The beams of a prompt share one cache, with a slot for each beam at each position. A
beam records which slot holds each of its ancestors, and attends to those alone. So
reordering beams moves integers, not keys and values, and the prompt is stored once.
"""

from typing import NamedTuple

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows


def resize_axis(x: Tensor, length: int, axis: int) -> Tensor:
    """`x` cut, or padded with zeros, to `length` along `axis`."""
    if x.shape[axis] >= length:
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
        layers = tuple(
            (resize_axis(keys, length, 2), resize_axis(values, length, 2))
            for keys, values in self.layers
        )
        slots = self.beam_slots
        return KVCache(layers, None if slots is None else resize_axis(slots, length, 1))
