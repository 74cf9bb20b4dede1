"""Mistral, from Jiang et al. 2023: Llama with a sliding window.

We copy its tensors ourselves, since KerasHub's converter rounds them to float16.
"""

from types import MappingProxyType

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.rope import (
    ROTARY_LAYER_TYPES,
    read_rope,
)
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import blocks, describe, private
from keras_samplers.models.keras_hub.stock import require_class
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.model import Transformer

MISTRAL_KEYS = llama_like.LLAMA_LIKE_KEYS | ConfigKeys(
    honoured={
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
)


class Mistral(Family):
    task_name = "MistralCausalLM"
    config_keys = MappingProxyType({"mistral": MISTRAL_KEYS})

    def resolve(self, config: Config) -> Config:
        llama_like.require_no_layer_types(config)
        config = llama_like.resolve_heads(config, any_head_size=True)
        return read_rope(config, ROTARY_LAYER_TYPES)

    def copy_weights(
        self, backbone: keras.Model, config: Config, weights: CheckpointWeights
    ) -> None:
        layers = [private.llama_sublayers(x) for x in backbone.transformer_layers]
        norms = [(layer.attention_norm, layer.feedforward_norm) for layer in layers]
        llama_like.copy_embedding_and_norms(backbone, norms, weights)
        for i, layer in enumerate(layers):
            projections = private.projections(layer.attention)
            llama_like.copy_attention(projections, weights, f"layers.{i}.self_attn")
            weights.copy_dense(layer.gate, f"layers.{i}.mlp.gate_proj")
            weights.copy_dense(layer.up, f"layers.{i}.mlp.up_proj")
            weights.copy_dense(layer.down, f"layers.{i}.mlp.down_proj")

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        llama_like.correct_rope(backbone, config)

    def describe(self, backbone: keras.Model) -> Transformer:
        layers = [_describe_layer(layer) for layer in backbone.transformer_layers]
        return describe.decoder_only(backbone, layers, backbone.layer_norm)


def _describe_layer(layer: keras.Layer) -> Block:
    require_class(layer, "MistralTransformerDecoder")
    require_class(private.llama_sublayers(layer).attention, "CachedMistralAttention")
    return blocks.llama_block(layer, sliding_window=layer.sliding_window)
