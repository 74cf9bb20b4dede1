"""Multi-head attention, over a KV cache or over an encoder's keys and values."""

from typing import NamedTuple, TypeAlias

from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.transformer.layers import (
    Deployment,
    Layer,
    apply_optional,
    apply_soft_cap,
)
from keras_samplers.models.transformer.positions import Rotation

KeysAndValues = tuple[Tensor, Tensor]  # Each `[B, kv_heads, L, slots * D]`.
Size: TypeAlias = int | Tensor  # A tensor where it is unknown when tracing.


class AttentionMetadata(NamedTuple):
    """What an attention layer needs to know about one forward pass.

    Attributes:
        bias: The mask, as float32 `[B, 1 or kv_heads, num_queries * group_size, keys]`
            that is added to the scores. The third axis is 1 if all queries share it.
            `None` if each query sees all keys.
        num_queries: How many tokens of the pass attend to each row of the keys.
        num_slots: How many beams share each row of the keys. See `KVCache`.
        write_index: Where in the KV cache the keys and values of the pass go. If it is
            `None`, they are appended.
        rotation: RoPE at the positions of the pass.
    """

    bias: Tensor | None
    num_queries: Size
    num_slots: int = 1
    write_index: Tensor | None = None
    rotation: Rotation | None = None


class Attention(NamedTuple):
    """Grouped-query attention. `query`, `key`, `value` and `output` are projections.

    Attributes:
        kv_heads: The number of key and value heads.
        group_size: How many query heads share each of those.
        scale: Multiplies the scores. The default is `head_size ** -0.5`.
        query_norm: Normalizes each query head, before RoPE.
        key_norm: Normalizes each key head, before RoPE.
        soft_cap: Bounds the scores, as in Gemma 2.
        wide_scores: Whether to compute the scores in float32, whatever the dtype.
        deployment: Set by `read_variables`.
    """

    query: Layer
    key: Layer
    value: Layer
    output: Layer
    kv_heads: int
    group_size: int
    head_size: int
    scale: float | None = None
    query_norm: Layer | None = None
    key_norm: Layer | None = None
    soft_cap: float | None = None
    wide_scores: bool = False
    deployment: Deployment = Deployment.LIVE

    def keys_and_values(
        self,
        hidden: Tensor,
        num_positions: Size,
        num_slots: int = 1,
        rotation: Rotation | None = None,
    ) -> KeysAndValues:
        """Projects hidden states to keys and values, in the layout of the KV cache.

        Args:
            hidden: `[B * num_slots * num_positions, hidden size]`.
            num_positions: How many tokens the pass has in each row.
            num_slots: How many beams share each row of the cache.
            rotation: RoPE for the keys.
        """
        heads = self.kv_heads
        size = self.head_size

        def to_cache_layout(x: Tensor) -> Tensor:
            if num_slots > 1:
                x = _swap_middle_axes(x, num_slots, num_positions * heads, size)
            return _swap_middle_axes(x, num_positions, heads, num_slots * size)

        keys = self._split_heads(self.key(hidden), self.key_norm, rotation)
        return to_cache_layout(keys), to_cache_layout(self.value(hidden))

    def __call__(
        self, hidden: Tensor, memory: KeysAndValues, metadata: AttentionMetadata
    ) -> Tensor:
        """Attends from `hidden` `[N, hidden size]` to the keys and values `memory`."""
        heads = self.kv_heads
        size = self.head_size
        group_width = self.group_size * size
        num_queries = metadata.num_queries

        query = self.query(hidden)
        query = self._split_heads(query, self.query_norm, metadata.rotation)
        # The query heads that share a key head go through one matrix product.
        query = _swap_middle_axes(query, num_queries, heads, group_width)
        query = backend.reshape(query, (-1, heads, num_queries * self.group_size, size))

        keys, values = memory
        if metadata.num_slots > 1:  # Each slot of each position is a key of its own.
            shape = (-1, heads, ops.shape(keys)[2] * metadata.num_slots, size)
            keys = backend.reshape(keys, shape)
            values = backend.reshape(values, shape)

        scale = size**-0.5 if self.scale is None else self.scale
        if self.wide_scores:
            query = backend.cast(query, "float32")
            keys = backend.cast(keys, "float32")
        if self.soft_cap is None and not self.wide_scores:
            is_live = self.deployment is Deployment.LIVE
            attend = backend.attend_live if is_live else backend.attend
            attended = attend(query, keys, values, metadata.bias, scale)
        else:
            scores = backend.matmul(query * scale, keys, transposed=True)
            scores = apply_soft_cap(scores, self.soft_cap)
            attended = backend.softmax_weighted_sum(scores, metadata.bias, values)
        attended = _swap_middle_axes(attended, heads, num_queries, group_width)
        return self.output(backend.reshape(attended, (-1, heads * group_width)))

    def _split_heads(
        self, x: Tensor, norm: Layer | None, rotation: Rotation | None
    ) -> Tensor:
        """Reshapes `[N, heads * D]` to `[N, heads, D]`, normalizes and rotates it."""
        x = backend.reshape(x, (-1, x.shape[1] // self.head_size, self.head_size))
        return apply_optional(rotation, apply_optional(norm, x))


def _is_one(size: Size) -> bool:
    """Whether `size` is known to be 1."""
    return isinstance(size, int) and size == 1


def _swap_middle_axes(x: Tensor, first: Size, second: Size, last: Size) -> Tensor:
    """Reads `x` as `[-1, first, second, last]`, and swaps the two middle axes."""
    if _is_one(first) or _is_one(second):  # No value moves, so a reshape is enough.
        return backend.reshape(x, (-1, second, first, last))
    return backend.swap_axes(backend.reshape(x, (-1, first, second, last)), 1, 2)


def score_bias(
    visible: Tensor,
    num_queries: Size,
    group_size: int,
    extra_bias: Tensor | None = None,
    slot_mask: Tensor | None = None,
) -> Tensor:
    """Builds `AttentionMetadata.bias` from a boolean attention mask.

    Args:
        visible: bool `[R, positions, L]`, the positions that each token attends to.
        num_queries: As in `AttentionMetadata`.
        group_size: As in `Attention`.
        extra_bias: `[R, 1 or heads, 1 or positions, L]`, which is added to the scores.
        slot_mask: bool `[R, L, slots]`, true for the slot in which each beam has each
            of its positions.
    """
    _, num_positions, num_keys = ops.shape(visible)
    bias = _mask_to_bias(visible)[:, None]
    heads = 1
    if extra_bias is not None:
        bias = bias + backend.cast(extra_bias, "float32")
        heads = extra_bias.shape[1]
    num_beams = 1
    if slot_mask is not None:
        num_beams = slot_mask.shape[2]
        bias = backend.reshape(bias, (-1, heads * num_positions, num_keys, 1))
        bias = bias + _mask_to_bias(slot_mask)[:, None]
        num_keys = num_keys * num_beams
    bias = _swap_middle_axes(bias, num_beams, heads, num_positions * num_keys)
    bias = backend.reshape(bias, (-1, heads, num_queries, num_keys))
    if _is_one(num_queries) or group_size == 1:  # A single query's bias broadcasts.
        return bias
    query_indices = backend.arange(num_queries * group_size) // group_size
    return backend.gather(bias, query_indices, axis=2)


def _mask_to_bias(mask: Tensor) -> Tensor:
    """Returns 0 where `mask` is true, and a huge negative number elsewhere."""
    return backend.cast(ops.logical_not(mask), "float32") * -1e30
