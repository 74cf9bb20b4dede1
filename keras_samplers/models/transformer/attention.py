"""Multi-head attention, over a KV cache or an encoder's keys and values."""

from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.models.transformer.layers import Layer, optional, soft_capped
from keras_samplers.models.transformer.positions import Rotation

KeysAndValues = tuple[Tensor, Tensor]  # Each `[B, heads, L, slots * D]`.


class View(NamedTuple):
    """What the tokens of a pass may attend to. B is the rows of the keys."""

    bias: Tensor  # float32 `[B, 1 or heads, queries * groups, keys]`, added to scores.
    queries: int  # The tokens that share a row of the keys.
    slots: int = 1
    place: Tensor | None = None  # Where their own keys go in the cache.
    rotation: Rotation | None = None


class Attention(NamedTuple):
    """Grouped-query attention: `groups` query heads share each of the `heads`."""

    query: Layer
    key: Layer
    value: Layer
    output: Layer
    heads: int
    groups: int
    head_size: int
    scale: float | None = None  # Of the scores; by default `head_size ** -0.5`.
    query_norm: Layer | None = None
    key_norm: Layer | None = None
    soft_cap: float | None = None

    def keys_and_values(
        self, x: Tensor, count: int, slots: int = 1, rotation: Rotation | None = None
    ) -> KeysAndValues:
        """Those of `count` tokens in each row, laid out as in the cache."""
        heads, size = self.heads, self.head_size

        def arranged(y: Tensor) -> Tensor:
            if slots > 1:
                y = _swap(y, slots, count * heads, size)
            return _swap(y, count, heads, slots * size)

        key = self._by_head(self.key(x), self.key_norm, rotation)
        return arranged(key), arranged(self.value(x))

    def __call__(self, x: Tensor, stored: KeysAndValues, view: View) -> Tensor:
        heads, groups, size = self.heads, self.groups, self.head_size
        query = self._by_head(self.query(x), self.query_norm, view.rotation)
        # Query heads that share their keys go through one product.
        query = _swap(query, view.queries, heads, groups * size)
        query = backend.reshape(query, (-1, heads, view.queries * groups, size))
        keys, values = stored
        if view.slots > 1:
            shape = -1, heads, ops.shape(keys)[2] * view.slots, size
            keys, values = (backend.reshape(y, shape) for y in stored)
        scale = size**-0.5 if self.scale is None else self.scale
        if self.soft_cap is None:
            mixed = backend.attend(query, keys, values, view.bias, scale)
        else:
            scores = backend.matmul(query * scale, keys, transposed=True)
            mixed = backend.mix(soft_capped(scores, self.soft_cap), view.bias, values)
        mixed = _swap(mixed, heads, view.queries, groups * size)
        return self.output(backend.reshape(mixed, (-1, heads * groups * size)))

    def _by_head(
        self, x: Tensor, norm: Layer | None, rotation: Rotation | None
    ) -> Tensor:
        shape = -1, x.shape[1] // self.head_size, self.head_size
        return optional(rotation, optional(norm, backend.reshape(x, shape)))


def _swap(x: Tensor, first: int, second: int, last: int) -> Tensor:
    """`[-1, first, second, last]` with its middle axes swapped, if that moves any."""
    if 1 in (first, second):
        return backend.reshape(x, (-1, second, first, last))
    return backend.swap_axes(backend.reshape(x, (-1, first, second, last)), 1, 2)


def score_bias(
    seen: Tensor,
    queries: int,
    groups: int,
    learned: Tensor | None = None,
    held: Tensor | None = None,
) -> Tensor:
    """`View.bias`.

    Args:
        seen: bool `[R, count, L]`, the positions that each token attends to.
        queries: As in `View`.
        groups: As in `Attention`.
        learned: `[R, 1 or heads, 1 or count, L]`, to be added.
        held: bool `[R, L, slots]`, the slot that has each position of a row.
    """
    _, count, keys = ops.shape(seen)
    bias, heads = _hiding(seen)[:, None], 1
    if learned is not None:
        bias, heads = bias + backend.cast(learned, "float32"), learned.shape[1]
    if held is not None:
        bias = backend.reshape(bias, (-1, heads * count, keys, 1))
        bias, keys = bias + _hiding(held)[:, None], keys * held.shape[2]
    bias = _swap(bias, queries // count, heads, count * keys)
    bias = backend.reshape(bias, (-1, heads, queries, keys))
    if queries == 1 or groups == 1:  # A single query's bias broadcasts.
        return bias
    return backend.gather(bias, backend.arange(queries * groups) // groups, axis=2)


def _hiding(seen: Tensor) -> Tensor:
    return backend.cast(ops.logical_not(seen), "float32") * -1e30
