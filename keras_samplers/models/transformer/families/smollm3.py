"""SmolLM3: Llama in which some layers have no rotation."""

from typing import Any

import keras

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.block import Block, Residual, Sight
from keras_samplers.models.transformer.layers import FeedForward
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.positions import Rotary
from keras_samplers.models.transformer.stock import expect, require


def _rotary(layer: Any, head_size: int) -> Rotary:
    frequencies = expect(layer, "SmolLM3RotaryEmbedding").inv_freq.numpy().tolist()
    require(2 * len(frequencies) == head_size)
    return Rotary(tuple(frequencies), layer.attention_scaling)


def _block(layer: Any) -> Block:
    own = expect(expect(layer, "SmolLM3DecoderLayer").self_attn, "SmolLM3Attention")
    query, key, value, output = (
        describe.dense(getattr(own, f"{letter}_proj")) for letter in "qkvo"
    )
    heads, groups = own.num_key_value_heads, own.num_key_value_groups
    attention = Attention(query, key, value, output, heads, groups, own.head_dim)
    mlp = expect(layer.mlp, "SmolLM3MLP")
    up, down, gate = map(describe.dense, (mlp.up_proj, mlp.down_proj, mlp.gate_proj))
    feedforward = FeedForward(up, down, gate, keras.activations.silu)
    rotary = _rotary(own.rotary_embedding, own.head_dim) if own.use_rope else None
    return Block(
        Residual(attention, describe.norm(layer.input_layernorm)),
        Residual(feedforward, describe.norm(layer.post_attention_layernorm)),
        sight=Sight(rotary),
    )


def smollm3(backbone: Any) -> Transformer:
    blocks = [*map(_block, backbone.transformer_layers)]
    return describe.decoder_only(backbone, blocks, backbone.norm)
