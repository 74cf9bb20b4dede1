"""Gemma 1, 2 and 3, from the Gemma Team's reports of 2024 and 2025.

Gemma 2 adds norms after each branch, soft caps and a sliding window in some layers.
Gemma 3 adds norms on queries and keys, and its windowed layers rotate faster.
"""

from typing import Any

import keras

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.block import Block, Residual, Sight
from keras_samplers.models.transformer.layers import FeedForward
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.stock import expect, require


def _gelu(x: Any) -> Any:
    return keras.activations.gelu(x, approximate=True)


def _norm(owner: Any, name: str, used: bool = True) -> Any:
    return describe.norm(getattr(owner, name)) if used else None


def _block(layer: Any) -> Block:
    expect(layer, "GemmaDecoderBlock", "Gemma3DecoderBlock")
    own = expect(layer.attention, "CachedGemmaAttention", "CachedGemma3Attention")
    if hasattr(layer, "use_bidirectional_attention"):  # Gemma 3 clips in float16.
        require(not layer.use_bidirectional_attention)
        require(layer.compute_dtype != "float16")
    normed = getattr(own, "use_query_key_norm", False)
    shared = own.hidden_dim // own.num_query_heads
    attention = describe.attention(
        own,
        "",
        scale=(own.head_dim if own.query_head_dim_normalize else shared) ** -0.5,
        query_norm=_norm(own, "query_norm", normed),
        key_norm=_norm(own, "key_norm", normed),
        soft_cap=own.logit_soft_cap,
    )
    parts = layer.gating_ffw_2, layer.ffw_linear, layer.gating_ffw
    up, down, gate = map(describe.dense, parts)
    return Block(
        Residual(
            attention,
            _norm(layer, "pre_attention_norm"),
            _norm(layer, "post_attention_norm", layer.use_post_attention_norm),
        ),
        Residual(
            FeedForward(up, down, gate, _gelu),
            _norm(layer, "pre_ffw_norm"),
            _norm(layer, "post_ffw_norm", layer.use_post_ffw_norm),
        ),
        sight=Sight(
            describe.rotary(own.rope_layer, own.head_dim),
            own.sliding_window_size if own.use_sliding_window_attention else None,
        ),
    )


def gemma(backbone: Any) -> Transformer:
    blocks = [*map(_block, backbone.transformer_layers)]
    # Rounded as the model rounds it, which shows in bfloat16.
    dtype = backbone.token_embedding.compute_dtype
    scale = float(keras.ops.cast(keras.ops.sqrt(backbone.hidden_dim), dtype))
    return describe.decoder_only(backbone, blocks, backbone.layer_norm, scale=scale)
