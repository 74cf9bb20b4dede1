"""Llama, from Touvron et al. 2023, and its relatives such as SmolLM2."""

from typing import Any

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.block import Block, Residual, Sight
from keras_samplers.models.transformer.layers import FeedForward
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.stock import expect, require


def llama_block(layer: Any, window: int | None = None, **options: Any) -> Block:
    """Also that of families which name their parts alike. `options` are attention's."""
    own = layer._self_attention_layer
    attention = describe.attention(own, scale=own._inv_norm_factor, **options)
    rotary = describe.rotary(own.rotary_embedding_layer, attention.head_size)
    feedforward = gated(layer, "_feedforward_")
    return Block(
        Residual(attention, describe.norm(layer._self_attention_layernorm)),
        Residual(feedforward, describe.norm(layer._feedforward_layernorm)),
        sight=Sight(rotary, window),
    )


def gated(layer: Any, prefix: str) -> FeedForward:
    require(callable(layer.activation))
    names = (f"{prefix}{part}_dense" for part in ("intermediate", "output", "gate"))
    up, down, gate = (describe.dense(getattr(layer, name)) for name in names)
    return FeedForward(up, down, gate, layer.activation)


def llama(backbone: Any) -> Transformer:
    def block(layer: Any) -> Block:
        expect(layer, "LlamaTransformerDecoder")
        expect(layer._self_attention_layer, "LlamaAttention")
        return llama_block(layer)

    blocks = [*map(block, backbone.transformer_layers)]
    return describe.decoder_only(backbone, blocks, backbone.layer_norm)
