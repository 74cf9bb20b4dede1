"""Qwen 3 with a mixture of experts."""

from types import MappingProxyType
from typing import Any

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.families.qwen2 import resolve_qwen
from keras_samplers.models.families.qwen2_moe import QWEN_MOE_KEYS

_KEYS = QWEN_MOE_KEYS | ConfigKeys(
    honoured={
        "intermediate_size": 6144,
        "num_key_value_heads": 4,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    },
    # Qwen3-Coder states these. Transformers always computes it that way.
    required={"qkv_bias": (False,), "use_qk_norm": (True,)},
    harmless=("shared_expert_intermediate_size",),
    aliases={"num_local_experts": "num_experts"},
)


class Qwen3Moe(Family):
    task_name = "Qwen3MoeCausalLM"
    config_keys = MappingProxyType({"qwen3_moe": _KEYS})

    def resolve(self, config: Config) -> Config:
        # Here either all layers slide or none, whatever the other keys say.
        config = config | {"layer_types": None, "max_window_layers": 0}
        return resolve_qwen(config, any_head_size=True)

    def backbone_arguments(self, config: Config) -> dict[str, Any]:
        return {"sliding_window_size": None}

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        llama_like.correct_rope(backbone, config)
        llama_like.correct_epsilons(backbone, config)
