"""Qwen 2: Llama with biases on its queries, keys and values."""

from types import MappingProxyType

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.rope import (
    ROTARY_LAYER_TYPES,
    read_rope,
)
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import blocks, describe, private
from keras_samplers.models.keras_hub.stock import require_class
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.model import Transformer

QWEN_KEYS = llama_like.LLAMA_LIKE_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "num_key_value_heads": 32,
        "max_position_embeddings": 32768,
        "use_sliding_window": False,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
    required={"use_mrope": (False,)},
)
# Transformers' Qwen 2 does not read this key, and always has the biases.
_KEYS = QWEN_KEYS | ConfigKeys(harmless=("attention_bias",))


def resolve_qwen(config: Config, *, any_head_size: bool) -> Config:
    """Resolves the `QWEN_KEYS`. The layers after `max_window_layers` may slide."""
    has_late_layers = config["max_window_layers"] < config["num_hidden_layers"]
    would_slide = config["use_sliding_window"] and has_late_layers
    llama_like.refuse_sliding_window(config, would_slide)
    config = llama_like.resolve_heads(config, any_head_size=any_head_size)
    return read_rope(config, ROTARY_LAYER_TYPES) | {"use_sliding_window": False}


class Qwen2(Family):
    task_name = "QwenCausalLM"
    config_keys = MappingProxyType({"qwen2": _KEYS})

    def resolve(self, config: Config) -> Config:
        return resolve_qwen(config, any_head_size=False)

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        llama_like.correct_rope(backbone, config)

    def describe(self, backbone: keras.Model) -> Transformer:
        layers = [_describe_layer(layer) for layer in backbone.transformer_layers]
        return describe.decoder_only(backbone, layers, backbone.layer_norm)


def _describe_layer(layer: keras.Layer) -> Block:
    require_class(layer, "QwenTransformerDecoder")
    attention = require_class(private.llama_sublayers(layer).attention, "QwenAttention")
    sliding_window = None
    if attention.use_sliding_window_attention:
        sliding_window = attention.sliding_window_size
    return blocks.llama_block(layer, sliding_window=sliding_window)
