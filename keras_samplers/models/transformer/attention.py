"""Causal self-attention over a `KVCache`."""

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import positions
from keras_samplers.models.transformer.kv_cache import KVCache


class Attention:
    """One pass through all layers, of `count` tokens a row from position `offset`.

    Args:
        cache: Before the pass.
        token_mask: bool `[B, L]`, the positions that are not padding.
        offset: int32 `[]`.
        count: Tokens in each row.
        slots: Rows for each prompt.
    """

    def __init__(
        self, cache: KVCache, token_mask: Tensor, offset: Tensor, count: int, slots: int
    ) -> None:
        self._before = iter(cache.layers)
        self._after: list[tuple[Tensor, Tensor]] = []
        self._offset, self._count, self._slots = offset, count, slots
        places, own = positions(token_mask), offset + backend.arange(count)
        seen = ops.logical_and(token_mask[:, None], (places <= own[:, None])[None])
        self._beam_slots = cache.beam_slots
        if cache.beam_slots is not None:
            slot = rows.numbers(cache.beam_slots)[:, None] % slots
            self._beam_slots = ops.where(places >= offset, slot, cache.beam_slots)
            held = rows.group(self._beam_slots, slots)[..., None] == backend.arange(
                slots
            )
            seen = ops.logical_and(seen[:, None, :, :, None], held[:, :, None])
        bias = ops.cast(ops.logical_not(seen), "float32") * -1e30
        self._bias = ops.reshape(
            bias, (-1, 1, slots * count, token_mask.shape[1] * slots)
        )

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

    def cache(self) -> KVCache:
        """After the last layer."""
        return KVCache(tuple(self._after), self._beam_slots)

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
