"""Qwen 1.5 and 2 with a mixture of experts, one of which all tokens share."""

from types import MappingProxyType
from typing import Any

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.families.qwen2 import QWEN_KEYS, resolve_qwen

QWEN_MOE_KEYS = (
    QWEN_KEYS
    | llama_like.ROUTER_KEYS
    | ConfigKeys(
        honoured={
            "hidden_size": 2048,
            "num_hidden_layers": 24,
            "norm_topk_prob": False,
        },
        # KerasHub's converters fail on a layer without experts.
        required={"decoder_sparse_step": (1,), "mlp_only_layers": (None, [])},
    )
)
_KEYS = QWEN_MOE_KEYS | ConfigKeys(
    honoured={
        "intermediate_size": 5632,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632,
        "num_experts": 60,
        "num_experts_per_tok": 4,
    },
    required={"qkv_bias": (True,)},
)


class Qwen2Moe(Family):
    task_name = "QwenMoeCausalLM"
    config_keys = MappingProxyType({"qwen2_moe": _KEYS})

    def resolve(self, config: Config) -> Config:
        llama_like.refuse_sliding_window(config, config["use_sliding_window"])
        return resolve_qwen(config, any_head_size=False)

    def backbone_arguments(self, config: Config) -> dict[str, Any]:
        return {
            "tie_word_embeddings": config["tie_word_embeddings"],
            "output_router_logits": False,  # With those, KerasHub's model fails.
        }

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        llama_like.correct_rope(backbone, config)
