"""Llama, from Touvron et al. 2023, and models built like it, such as SmolLM2."""

from types import MappingProxyType
from typing import Any

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.rope import (
    read_rope,
)
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import blocks, describe, private
from keras_samplers.models.keras_hub.stock import require_class
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.model import Transformer

_KEYS = llama_like.LLAMA_LIKE_KEYS | ConfigKeys(
    honoured={"bos_token_id": 1, "eos_token_id": 2},
    required={"rope_interleaved": (False,)},  # SmolLM's trainer writes this.
    harmless=(
        "is_llama_config",
        "sliding_window",
    ),  # Transformers' Llama has no window.
)


class Llama(Family):
    task_name = "LlamaCausalLM"  # `Llama3CausalLM` is a subclass of it.
    config_keys = MappingProxyType({"llama": _KEYS})

    def resolve(self, config: Config) -> Config:
        llama_like.require_no_layer_types(config)
        config = llama_like.resolve_heads(config, any_head_size=False)
        return read_rope(config, ("default", "llama3", "linear"))

    def backbone_arguments(self, config: Config) -> dict[str, Any]:
        arguments = {"layer_norm_epsilon": config["rms_norm_eps"]}
        rope = config["rope_parameters"]
        if rope["rope_type"] == "default":
            return arguments
        if rope["rope_type"] == "linear":
            # KerasHub's Llama has only Llama 3's scaling. That divides the frequencies
            # whose wavelength exceeds the original context, so here all of them.
            rope = rope | {
                "original_max_position_embeddings": 1,
                "low_freq_factor": 1.0,
                "high_freq_factor": 2.0,
            }
        original_context = rope["original_max_position_embeddings"]
        return arguments | {
            "rope_frequency_adjustment_factor": rope["factor"],
            "rope_low_freq_factor": rope["low_freq_factor"],
            "rope_high_freq_factor": rope["high_freq_factor"],
            "rope_pretraining_sequence_length": original_context,
        }

    def describe(self, backbone: keras.Model) -> Transformer:
        layers = [_describe_layer(layer) for layer in backbone.transformer_layers]
        return describe.decoder_only(backbone, layers, backbone.layer_norm)


def _describe_layer(layer: keras.Layer) -> Block:
    require_class(layer, "LlamaTransformerDecoder")
    require_class(private.llama_sublayers(layer).attention, "LlamaAttention")
    return blocks.llama_block(layer)
