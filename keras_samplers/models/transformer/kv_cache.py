"""A KV cache that is written in place, and that beam search need not reorder.

The beams of a prompt share one row of the cache, which has a slot for each beam at each
position. A beam records which slot holds each of its ancestors, and attends to those
slots alone. So reordering beams moves integers instead of keys and values, and the
prompt is stored once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.alignment import resize_axis
from keras_samplers.models.transformer.attention import KeysAndValues

LayerCaches = tuple[KeysAndValues, ...]  # One pair for each decoder layer.


def _map_layers(
    function: Callable[[Tensor], Tensor], layers: LayerCaches
) -> LayerCaches:
    return tuple(pair and (function(pair[0]), function(pair[1])) for pair in layers)


class CrossAttentionCache(NamedTuple):
    """The keys and values of an encoder's output, stored once for each prompt.

    Attributes:
        layers: Tensors `[prompts, kv_heads, source length, D]`. A layer without
            cross-attention has `None`.
        mask: int32 `[prompts, source length]`, which is 0 for padding.
    """

    layers: LayerCaches
    mask: Tensor

    def map_layers(self, function: Callable[[Tensor], Tensor]) -> "CrossAttentionCache":
        return self._replace(layers=_map_layers(function, self.layers))

    def resize(self, source_length: int) -> "CrossAttentionCache":
        layers = _map_layers(lambda x: resize_axis(x, source_length, 2), self.layers)
        return CrossAttentionCache(layers, resize_axis(self.mask, source_length, 1))


class KVCache(NamedTuple):
    """The keys and values of B rows. Without beams, each row has a single slot.

    Attributes:
        layers: Tensors `[B, kv_heads, L, slots * D]`.
        beam_slots: int32 `[B * slots, L]`, the slot in which each beam has each of its
            positions. It is `None` unless beams share the rows.
        source: The encoder's keys and values, in a seq2seq model.
    """

    layers: LayerCaches
    beam_slots: Tensor | None = None
    source: CrossAttentionCache | None = None

    def with_slots(self, num_slots: int) -> "KVCache":
        """Widens a cache of one slot. All beams start with their prompt in slot 0."""
        widened = self._map(lambda x: resize_axis(x, x.shape[3] * num_slots, 3))
        first_keys = self.layers[0][0]
        zeros = ops.zeros_like(first_keys[:, 0, :, 0], dtype="int32")
        return widened._replace(beam_slots=rows.repeat(zeros, num_slots))

    def repeat(self, times: int) -> "KVCache":
        """Repeats each row. The copies still share their source."""
        return self._replace(layers=rows.repeat(self.layers, times))

    def reorder(self, parents: Tensor) -> "KVCache":
        """Returns the cache in which beam `i` continues beam `parents[i]`."""
        if self.beam_slots is None:
            return self._replace(layers=rows.take(self.layers, parents))
        return self._replace(beam_slots=rows.take(self.beam_slots, parents))

    def map_time_axis(self, function: Callable[[Tensor, int], Tensor]) -> "KVCache":
        """Applies `function(tensor, axis)` to each tensor with an axis of length L."""
        beam_slots = None if self.beam_slots is None else function(self.beam_slots, 1)
        return self._map(lambda x: function(x, 2))._replace(beam_slots=beam_slots)

    def resize(self, length: int) -> "KVCache":
        """Cuts or pads the cache to `length` positions."""
        return self.map_time_axis(lambda x, axis: resize_axis(x, length, axis))

    def fit(self, length: int | Tensor) -> "KVCache":
        """As `resize`, where either length may be a tensor. It pads with copies."""
        last = ops.shape(self.layers[0][0])[2] - 1
        sources = ops.minimum(backend.arange(length), last)
        return self.map_time_axis(lambda x, axis: backend.gather(x, sources, axis))

    def first_rows(self, rows_per_prompt: int) -> "KVCache":
        """Returns a cache of one slot, with the first row or beam of each prompt."""
        if self.beam_slots is not None:
            return KVCache(self.layers)._first_slot(rows_per_prompt)
        if rows_per_prompt == 1:
            return self
        return self._map(lambda x: x[::rows_per_prompt])

    def first_row(self, positions: np.ndarray) -> "KVCache":
        """Returns the first slot of the first row, with `positions` at its front."""
        num_slots = 1
        if self.beam_slots is not None:
            num_slots = self.beam_slots.shape[0] // self.layers[0][0].shape[0]
        row = KVCache(self.layers)._map(lambda x: x[:1])._first_slot(num_slots)
        if np.array_equal(positions, np.arange(len(positions))):
            return row
        indices = ops.convert_to_tensor(positions, "int32")
        return row._map(lambda x: backend.gather(x, indices, axis=2))

    def spread(self, position_ids: Tensor) -> "KVCache":
        """Makes B rows from one. Each takes its `position_ids` `[B, L]` of that one."""
        return self._map(
            lambda x: backend.swap_axes(backend.gather(x[0], position_ids, 1), 0, 1)
        )

    def _first_slot(self, num_slots: int) -> "KVCache":
        if num_slots == 1:
            return self
        return self._map(lambda x: x[:, :, :, : x.shape[3] // num_slots])

    def _map(self, function: Callable[[Tensor], Tensor]) -> "KVCache":
        return self._replace(layers=_map_layers(function, self.layers))
