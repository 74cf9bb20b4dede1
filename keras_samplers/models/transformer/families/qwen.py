"""Qwen 2, which is Llama with biases, and Qwen 3, which norms queries and keys."""

from typing import Any

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.families.llama import llama_block
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.stock import expect


def qwen2(backbone: Any) -> Transformer:
    def block(layer: Any) -> Block:
        expect(layer, "QwenTransformerDecoder")
        own = expect(layer._self_attention_layer, "QwenAttention")
        slides = own.use_sliding_window_attention
        return llama_block(layer, own.sliding_window_size if slides else None)

    blocks = [*map(block, backbone.transformer_layers)]
    return describe.decoder_only(backbone, blocks, backbone.layer_norm)


def qwen3(backbone: Any) -> Transformer:
    def block(layer: Any) -> Block:
        expect(layer, "Qwen3TransformerDecoder")
        own = expect(layer._self_attention_layer, "Qwen3Attention")
        return llama_block(
            layer,
            own.sliding_window_size or None,
            query_norm=describe.norm(own._query_dense_layer_norm),
            key_norm=describe.norm(own._key_dense_layer_norm),
        )

    blocks = [*map(block, backbone.transformer_layers)]
    return describe.decoder_only(backbone, blocks, backbone.layer_norm)
