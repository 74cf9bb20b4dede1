"""`Transformer`: the description of a whole model."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.kv_cache import KVCache
from keras_samplers.models.transformer.layers import Layer, apply_optional
from keras_samplers.models.transformer.positions import RelativeBias

# Takes a block's index and its input, and returns its output. It supplies the KV cache.
RunBlock = Callable[[int, Tensor], Tensor]


class Stack(NamedTuple):
    """An encoder or a decoder: an embedding, blocks and an optional final norm."""

    embedding: Layer
    blocks: tuple[Block, ...]
    norm: Layer | None = None
    relative_bias: RelativeBias | None = None

    def __call__(
        self, token_ids: Tensor, position_ids: Tensor, run_block: RunBlock
    ) -> Tensor:
        """Returns the last hidden states `[N, hidden size]` for ids `[N]`."""
        hidden = self.embedding(token_ids, position_ids)
        for index in range(len(self.blocks)):
            hidden = run_block(index, hidden)
        return apply_optional(self.norm, hidden)


class Transformer(NamedTuple):
    """The description of a model, which a `TransformerRunner` can run.

    Attributes:
        decoder: A `Stack`, or anything that is called like one and has its `blocks`
            and `relative_bias`.
        head: Turns the decoder's output into the model's output.
        dtype: The dtype of the hidden states and of the KV cache.
        encoder: `None` for a decoder-only model, and where `front_end` is all there is.
        front_end: For a source that `encoder` does not read as ids. It takes a batch's
            `model_inputs`, and returns a sequence `[B, S, width]` and a mask `[B, S]`.
            The mask may be `None` if no source is ever padded.
        context: The longest sequence, for a model in which only the layers show it.
    """

    decoder: Layer
    head: Layer
    hidden_size: int
    dtype: str
    encoder: Stack | None = None
    front_end: Layer | None = None
    context: int | None = None

    @property
    def self_attentions(self) -> list[Attention]:
        """The self-attention of each decoder layer."""
        return [block.attention.branch for block in self.decoder.blocks]

    def empty_cache(self, num_rows: int | Tensor, length: int) -> KVCache:
        """Returns a KV cache of zeros, with one slot in each row."""

        def zeros(kv_heads: int, head_size: int) -> Tensor:
            return ops.zeros((num_rows, kv_heads, length, head_size), self.dtype)

        if backend.has_dynamic_shapes():  # In such a graph, layers can share one op.
            zeros = functools.cache(zeros)
        sizes = [(layer.kv_heads, layer.head_size) for layer in self.self_attentions]
        return KVCache(tuple((zeros(*size), zeros(*size)) for size in sizes))
