"""Gemma 3, from the Gemma Team's report of 2025.

It is Gemma 2 with norms on its queries and keys. Its layers with a sliding window have
higher RoPE frequencies than the others.
"""

from collections.abc import Sequence
from types import MappingProxyType

import keras

from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import unsupported
from keras_samplers.models.checkpoints.rope import (
    ROTARY_LAYER_TYPES,
    read_rope_by_layer_type,
)
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.families.gemma import (
    GEMMA_KEYS,
    correct_gemma,
    describe_gemma,
)
from keras_samplers.models.keras_hub.stock import require, require_class
from keras_samplers.models.transformer.model import Transformer

_TEXT_KEYS = GEMMA_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "query_pre_attn_scalar": 256,
        "sliding_window_pattern": 6,
        "rope_parameters": None,
        "rope_scaling": None,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
    },
    # KerasHub's converter reads these, and Transformers does not.
    required={
        "attn_logit_softcapping": (None,),
        "use_post_ffw_norm": (True,),
        "use_post_attention_norm": (True,),
        "use_query_key_norm": (True,),
    },
    harmless=("_sliding_window_pattern",),
)
_VISION_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "image_size": 224,
        "patch_size": 16,
        "layer_norm_eps": 1e-6,
    },
    required={"hidden_act": ("gelu_pytorch_tanh",), "num_channels": (3,)},
    harmless=("vision_use_head",),
)
_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={"tie_word_embeddings": True, "mm_tokens_per_image": 256},
    sections={"text_config": _TEXT_KEYS, "vision_config": _VISION_KEYS},
    # The caller's inputs say where the images are.
    harmless=(
        *("boi_token_index", "eoi_token_index", "image_token_index"),
        *("boi_token_id", "eoi_token_id", "image_token_id"),
    ),
)


class Gemma3(Family):
    task_name = "Gemma3CausalLM"
    config_keys = MappingProxyType({"gemma3": _KEYS, "gemma3_text": _TEXT_KEYS})

    def resolve(self, config: Config) -> Config:
        if config["model_type"] == "gemma3":
            _check_vision(config)
        return llama_like.with_text_section(config, _resolve_text)

    def harmless_tensors(self, config: Config) -> Sequence[str]:
        return [r"vision_tower\.head\..*"]  # SigLIP's pooling, which Gemma skips.

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        config = config.get("text_config", config)
        correct_gemma(backbone, config, config["rope_parameters"])

    def describe(self, backbone: keras.Model) -> Transformer:
        for layer in backbone.transformer_layers:
            require_class(layer, "Gemma3DecoderBlock")
            require_class(layer.attention, "CachedGemma3Attention")
            require(not layer.use_bidirectional_attention)
        return describe_gemma(backbone)


def _check_vision(config: Config) -> None:
    vision = config.get("vision_config")
    if vision is None:
        raise unsupported("vision_config", "given", None)
    # KerasHub's converter always pools 4 by 4 patches into a token.
    num_tokens = (vision["image_size"] // vision["patch_size"] // 4) ** 2
    if config["mm_tokens_per_image"] != num_tokens:
        expected = f"{num_tokens}, for this `image_size` and `patch_size`"
        key = "mm_tokens_per_image"
        raise unsupported(key, expected, config[key])


def _resolve_text(config: Config) -> Config:
    config = llama_like.resolve_heads(config, any_head_size=True)
    default = llama_like.every_nth_is_full(config, config["sliding_window_pattern"])
    config = llama_like.resolve_layer_types(config, default)
    ropes = {
        llama_like.FULL: {"rope_theta": config["rope_theta"]},
        llama_like.SLIDING: {"rope_theta": config["rope_local_base_freq"]},
    }
    return read_rope_by_layer_type(config, ropes, ROTARY_LAYER_TYPES)
