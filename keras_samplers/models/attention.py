"""Causal self-attention over a cache that is written in place and never reordered.

The beams of a prompt share one cache, with a slot for each beam at each position. A
beam records which slot holds each of its ancestors, and attends to those alone. So
reordering beams moves integers, not keys and values, and the prompt is stored once.
"""

from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.task import positions


class Cache(NamedTuple):
    """B prompts with S slots each. Without beams, each row is a prompt with one."""

    layers: tuple[tuple[Tensor, Tensor], ...]  # Keys and values `[B, heads, L, S * D]`.
    owners: Tensor | None  # int32 [B * S, L]: the slot of each ancestor.

    def with_slots(self, slots: int) -> "Cache":
        """A cache of one slot, with room for more."""
        room = [[0, 0], [0, 0], [0, 0], [0, self.layers[0][0].shape[3] * (slots - 1)]]
        layers = tuple((ops.pad(k, room), ops.pad(v, room)) for k, v in self.layers)
        zeros = ops.zeros_like(layers[0][0][:, 0, :, 0], dtype="int32")
        return Cache(layers, rows.repeat(zeros, slots))

    def reorder(self, parents: Tensor) -> "Cache":
        if self.owners is None:
            return rows.take(self, parents)
        return self._replace(owners=rows.take(self.owners, parents))


class Attention:
    """One pass through all layers, of `count` tokens a row from position `offset`.

    Args:
        cache: Before the pass.
        filled: bool `[B, L]`, the positions that are not padding.
        offset: int32 `[]`.
        count: Tokens in each row.
        slots: Rows for each prompt.
    """

    def __init__(
        self, cache: Cache, filled: Tensor, offset: Tensor, count: int, slots: int
    ) -> None:
        self._before = iter(cache.layers)
        self._after: list[tuple[Tensor, Tensor]] = []
        self._offset, self._count, self._slots = offset, count, slots
        places, own = positions(filled), offset + backend.arange(count)
        seen = ops.logical_and(filled[:, None], (places <= own[:, None])[None])
        self._owners = cache.owners
        if cache.owners is not None:
            slot = rows.numbers(cache.owners)[:, None] % slots
            self._owners = ops.where(places >= offset, slot, cache.owners)
            held = rows.group(self._owners, slots)[..., None] == backend.arange(slots)
            seen = ops.logical_and(seen[:, None, :, :, None], held[:, :, None])
        bias = ops.cast(ops.logical_not(seen), "float32") * -1e30
        self._bias = ops.reshape(bias, (-1, 1, slots * count, filled.shape[1] * slots))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """The next layer. All are `[rows, count, heads, D]`; queries may have more."""
        count, slots = self._count, self._slots
        (heads, size), groups = key.shape[2:], query.shape[2] // key.shape[2]
        keys, values = map(self._write, next(self._before), (key, value))
        self._after.append((keys, values))
        shape = (-1, heads, self._bias.shape[3], size)

        # Query heads that share their keys go through one product.
        query = ops.reshape(
            query * size**-0.5, (-1, slots * count, heads, groups * size)
        )
        query = ops.reshape(_swap(query), (-1, heads, slots * count * groups, size))
        scores = backend.matmul(query, ops.reshape(keys, shape), transposed=True)
        bias = rows.repeat_along(self._bias, groups, axis=2)
        weights = ops.softmax(ops.cast(scores, "float32") + bias)
        mixed = backend.matmul(
            ops.cast(weights, values.dtype), ops.reshape(values, shape)
        )
        mixed = _swap(ops.reshape(mixed, (-1, heads, slots * count, groups * size)))
        return ops.reshape(mixed, (-1, count, heads * groups, size))

    def cache(self) -> Cache:
        """After the last layer."""
        return Cache(tuple(self._after), self._owners)

    def _write(self, stored: Tensor, new: Tensor) -> Tensor:
        count, slots, (heads, size) = self._count, self._slots, new.shape[2:]
        new = _swap(ops.reshape(new, (-1, slots, count * heads, size)))
        new = _swap(ops.reshape(new, (-1, count, heads, slots * size)))
        return backend.update(stored, ops.cast(new, stored.dtype), self._offset, axis=2)


def _swap(x: Tensor) -> Tensor:
    """Swaps axes 1 and 2, which moves nothing if either has size 1."""
    _, first, second, last = x.shape
    if 1 in (first, second):
        return ops.reshape(x, (-1, second, first, last))
    return ops.transpose(x, (0, 2, 1, 3))
