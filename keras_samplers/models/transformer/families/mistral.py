"""Mistral, from Jiang et al. 2023: Llama with a sliding window."""

from typing import Any

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.families.llama import llama_block
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.stock import expect


def mistral(backbone: Any) -> Transformer:
    def block(layer: Any) -> Block:
        expect(layer, "MistralTransformerDecoder")
        expect(layer._self_attention_layer, "CachedMistralAttention")
        return llama_block(layer, layer.sliding_window)

    blocks = [*map(block, backbone.transformer_layers)]
    return describe.decoder_only(backbone, blocks, backbone.layer_norm)
