"""Qwen 3: Llama with norms on its queries and keys."""

from types import MappingProxyType

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.families.qwen2 import QWEN_KEYS, resolve_qwen
from keras_samplers.models.keras_hub import blocks, describe, private
from keras_samplers.models.keras_hub.stock import require_class
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.model import Transformer


class Qwen3(Family):
    task_name = "Qwen3CausalLM"
    config_keys = MappingProxyType({"qwen3": QWEN_KEYS | ConfigKeys({"head_dim": 128})})

    def resolve(self, config: Config) -> Config:
        return resolve_qwen(config, any_head_size=True)

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        llama_like.correct_rope(backbone, config)
        llama_like.correct_epsilons(backbone, config)

    def describe(self, backbone: keras.Model) -> Transformer:
        layers = [_describe_layer(layer) for layer in backbone.transformer_layers]
        return describe.decoder_only(backbone, layers, backbone.layer_norm)


def _describe_layer(layer: keras.Layer) -> Block:
    require_class(layer, "Qwen3TransformerDecoder")
    attention = private.llama_sublayers(layer).attention
    require_class(attention, "Qwen3Attention")
    query_norm, key_norm = private.query_and_key_norms(attention)
    return blocks.llama_block(
        layer,
        sliding_window=attention.sliding_window_size or None,
        query_norm=describe.norm(query_norm),
        key_norm=describe.norm(key_norm),
    )
