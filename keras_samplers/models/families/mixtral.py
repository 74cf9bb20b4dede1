"""Mixtral, from Jiang et al. 2024: Mistral with a mixture of experts."""

from types import MappingProxyType
from typing import Any

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.rope import (
    ROTARY_LAYER_TYPES,
    read_rope,
)
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.families.mistral import MISTRAL_KEYS

_KEYS = (
    MISTRAL_KEYS
    | llama_like.ROUTER_KEYS
    | ConfigKeys(
        honoured={
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e6,
            "sliding_window": None,
            "num_local_experts": 8,
            "num_experts_per_tok": 2,
        },
        aliases={"num_experts": "num_local_experts"},
    )
)


class Mixtral(Family):
    task_name = "MixtralCausalLM"
    config_keys = MappingProxyType({"mixtral": _KEYS})

    def resolve(self, config: Config) -> Config:
        llama_like.require_no_layer_types(config)
        config = llama_like.resolve_heads(config, any_head_size=False)
        return read_rope(config, ROTARY_LAYER_TYPES)

    def backbone_arguments(self, config: Config) -> dict[str, Any]:
        return {"output_router_logits": False}  # With those, KerasHub's model fails.

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        llama_like.correct_rope(backbone, config)
