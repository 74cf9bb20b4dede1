"""Phi-3, from Abdin et al. 2024.

Its long-context rotation is left out: it changes for all tokens at a certain length.
"""

from typing import Any

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.block import Block, Residual, Sight
from keras_samplers.models.transformer.families.llama import gated
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.stock import expect


def _block(layer: Any) -> Block:
    own = expect(expect(layer, "Phi3Decoder").attention, "Phi3Attention")
    attention = describe.attention(own, "", scale=own._inv_norm_factor)
    feedforward = gated(layer, "feedforward_")
    return Block(
        Residual(attention, describe.norm(layer.pre_attention_layernorm)),
        Residual(feedforward, describe.norm(layer.post_attention_layernorm)),
        sight=Sight(describe.rotary(own.rotary_embedding_layer, attention.head_size)),
    )


def phi3(backbone: Any) -> Transformer:
    blocks = [*map(_block, backbone.transformer_layers)]
    return describe.decoder_only(backbone, blocks, backbone.layer_norm)
