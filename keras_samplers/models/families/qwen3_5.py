"""Qwen 3.5, in which most layers are recurrent (Gated DeltaNet, Yang et al. 2024).

Its config has a section for the text decoder, and one for the vision encoder.
"""

from collections.abc import Sequence
from types import MappingProxyType

from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import require_one_of
from keras_samplers.models.checkpoints.rope import (
    read_rope,
)
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family

_LINEAR = "linear_attention"
_TEXT_KEYS = llama_like.LLAMA_LIKE_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 248320,
        "intermediate_size": 12288,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 32768,
        "partial_rotary_factor": 0.25,
        "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
    },
    required={"attn_output_gate": (True,), "mlp_only_layers": (None, [])},
    # Transformers does not load the `mtp` layers, which only draft tokens.
    harmless=(
        *("mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"),
        *("mamba_ssm_dtype", "sliding_window"),
    ),
)
_VISION_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={
        "depth": 27,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_heads": 16,
        "in_channels": 3,
        "patch_size": 16,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
        "out_hidden_size": 3584,
        "num_position_embeddings": 2304,
    },
    required={
        "hidden_act": ("gelu_pytorch_tanh",),
        "deepstack_visual_indexes": (None, []),
        "rope_parameters": (None, {"rope_type": "axial", "rope_theta": 10_000}),
    },
    aliases={"num_attention_heads": "num_heads", "num_hidden_layers": "depth"},
)
_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={"tie_word_embeddings": False},
    sections={"text_config": _TEXT_KEYS, "vision_config": _VISION_KEYS},
    # The caller's inputs say where the images are.
    harmless=(
        *("image_token_id", "video_token_id"),
        *("vision_start_token_id", "vision_end_token_id"),
    ),
)


class Qwen35(Family):
    task_name = "Qwen3_5CausalLM"
    config_keys = MappingProxyType({"qwen3_5": _KEYS, "qwen3_5_text": _TEXT_KEYS})

    def resolve(self, config: Config) -> Config:
        config = llama_like.with_text_section(config, _resolve_text)
        if vision := config.get("vision_config"):
            widths = [config["text_config"]["hidden_size"]]
            key = "out_hidden_size"
            require_one_of(key, widths, vision[key], "`vision_config`")
        return config | {"model_type": "qwen3_5"}  # KerasHub's converter takes both.

    def harmless_tensors(self, config: Config) -> Sequence[str]:
        return [r"mtp\..*"]


def _resolve_text(config: Config) -> Config:
    config = llama_like.resolve_heads(config, any_head_size=True)
    interval = config["full_attention_interval"]
    default = llama_like.every_nth_is_full(config, interval, _LINEAR)
    config = llama_like.resolve_layer_types(config, default, (llama_like.FULL, _LINEAR))
    rope_keys = ConfigKeys(
        honoured={
            "partial_rotary_factor": config["partial_rotary_factor"],
            "mrope_section": [11, 11, 10],
        },
        required={"mrope_interleaved": (True,)},
    )
    return read_rope(config, ["default"], rope_keys)
