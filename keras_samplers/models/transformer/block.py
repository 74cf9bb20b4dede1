"""One layer of a transformer, general enough for every family."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.transformer.attention import AttentionMetadata, KeysAndValues
from keras_samplers.models.transformer.layers import Layer, apply_optional
from keras_samplers.models.transformer.positions import Rotary


class Residual(NamedTuple):
    """A residual connection: `sum_norm(x + post_norm(branch(pre_norm(x))))`.

    The branch is an `Attention` or a `FeedForward`. Any of the norms may be left out.
    """

    branch: Layer
    pre_norm: Layer | None = None
    post_norm: Layer | None = None
    sum_norm: Layer | None = None

    def __call__(self, x: Tensor, call_branch: Callable[[Tensor], Tensor]) -> Tensor:
        """`call_branch` calls `self.branch` with any further arguments it needs."""
        output = call_branch(apply_optional(self.pre_norm, x))
        output = apply_optional(self.post_norm, output)
        return apply_optional(self.sum_norm, x + output)


class AttentionSpec(NamedTuple):
    """A layer's RoPE and mask settings. Layers that differ only in these share a trace.

    Attributes:
        rotary: `None` for a layer without RoPE.
        sliding_window: How many of the latest tokens a token sees, itself included.
        masked_token_id: A token that is never attended to, such as id 0 after an
            embedding with `mask_zero=True`.
    """

    rotary: Rotary | None = None
    sliding_window: int | None = None
    masked_token_id: int | None = None


class Block(NamedTuple):
    """A transformer layer: self-attention, then any cross-attention, then the MLP."""

    attention: Residual
    feedforward: Residual
    cross_attention: Residual | None = None
    attention_spec: AttentionSpec = AttentionSpec()


def run_block(
    block: Block,
    hidden: Tensor,
    metadata: AttentionMetadata,
    cached: KeysAndValues | None,
    source: tuple[KeysAndValues, AttentionMetadata] | None,
) -> tuple[Tensor, KeysAndValues | None]:
    """Runs one layer, and returns its output and its updated part of the KV cache.

    Args:
        block: The layer, after `read_variables`.
        hidden: `[N, hidden size]`.
        metadata: For self-attention.
        cached: The layer's part of the KV cache. It is `None` in an encoder, which
            sees all its tokens at once.
        source: The encoder's keys and values, and the metadata for cross-attention.
    """
    attention = block.attention.branch
    num_positions = metadata.num_queries // metadata.num_slots
    updated: KeysAndValues | None = None

    def write(old: Tensor, new: Tensor) -> Tensor:
        new = backend.cast(new, old.dtype)
        if metadata.write_index is None:
            return ops.concatenate([old, new], axis=2)
        return backend.write_cache(old, new, metadata.write_index)

    def self_attend(x: Tensor) -> Tensor:
        nonlocal updated
        keys, values = attention.keys_and_values(
            x, num_positions, metadata.num_slots, metadata.rotation
        )
        if cached is None:
            return attention(x, (keys, values), metadata)
        updated = write(cached[0], keys), write(cached[1], values)
        return attention(x, updated, metadata)

    hidden = block.attention(hidden, self_attend)
    cross_attention = block.cross_attention
    if cross_attention is not None and source is not None:
        hidden = cross_attention(hidden, lambda x: cross_attention.branch(x, *source))
    hidden = block.feedforward(hidden, block.feedforward.branch)
    return hidden, updated
