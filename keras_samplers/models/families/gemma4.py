"""Gemma 4, whose config has sections for text, images and audio.

Its layers with full attention have larger heads than the others. Its last layers may
reuse the keys and values of earlier ones.
"""

from collections.abc import Sequence
from types import MappingProxyType

from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import (
    require_one_of,
    unsupported,
)
from keras_samplers.models.checkpoints.rope import (
    read_rope_by_layer_type,
)
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.families.gemma import GEMMA_KEYS

_TEXT_KEYS = GEMMA_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 262144,
        "num_hidden_layers": 30,
        "max_position_embeddings": 131072,
        "sliding_window": 512,
        "rope_parameters": None,
        "vocab_size_per_layer_input": 262144,
        "hidden_size_per_layer_input": 256,
        "num_kv_shared_layers": 0,
        "use_double_wide_mlp": False,
        "attention_k_eq_v": False,
        "global_head_dim": 512,
        "num_global_key_value_heads": None,
        "per_layer_config": None,  # Later spelling of the two `global` keys above.
        "enable_moe_block": False,
        "num_experts": None,
        "top_k_experts": None,
        "moe_intermediate_size": None,
    },
    required={
        "use_bidirectional_attention": (None, "vision"),
        "attn_logit_softcapping": (None,),
        "rope_scaling": (None,),
    },
    harmless=("expert_intermediate_size", "rope_theta"),
)
_VISION_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 16,
        "num_attention_heads": 12,
        "num_key_value_heads": 12,
        "head_dim": 64,
        "rms_norm_eps": 1e-6,
        "pooling_kernel_size": 3,
        "patch_size": 16,
        "position_embedding_size": 10240,
        "use_clipped_linears": False,
        "standardize": False,
        "rope_parameters": {"rope_theta": 100.0},
    },
    required={"hidden_activation": ("gelu_pytorch_tanh",), "attention_bias": (False,)},
    harmless=("max_position_embeddings", "default_output_length", "global_head_dim"),
)
_AUDIO_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={
        "hidden_size": 1024,
        "num_hidden_layers": 12,
        "num_attention_heads": 8,
        "subsampling_conv_channels": [128, 32],
        "conv_kernel_size": 5,
        "residual_weight": 0.5,
        "attention_chunk_size": 12,
        "attention_context_left": 13,
        "attention_context_right": 0,
        "attention_logit_cap": 50.0,
        "attention_invalid_logits_value": -1e9,
        "rms_norm_eps": 1e-6,
        "gradient_clipping": 1e10,
        "output_proj_dims": 1536,
    },
    required={"hidden_act": ("silu", "swish"), "use_clipped_linears": (True,)},
)
_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={"tie_word_embeddings": True},
    sections={
        "text_config": _TEXT_KEYS,
        "vision_config": _VISION_KEYS,
        "audio_config": _AUDIO_KEYS,
    },
    # The caller's inputs say where the images and the sounds are.
    harmless=(
        *("boi_token_id", "eoi_token_id", "image_token_id", "video_token_id"),
        *("boa_token_id", "eoa_token_id", "eoa_token_index", "audio_token_id"),
        "vision_soft_tokens_per_image",
    ),
)
_DEFAULT_ROPES = {
    llama_like.SLIDING: {"rope_theta": 1e4},
    llama_like.FULL: {
        "rope_type": "proportional",
        "rope_theta": 1e6,
        "partial_rotary_factor": 0.25,
    },
}


class Gemma4(Family):
    task_name = "Gemma4CausalLM"
    config_keys = MappingProxyType({"gemma4": _KEYS, "gemma4_text": _TEXT_KEYS})

    def resolve(self, config: Config) -> Config:
        if vision := config.get("vision_config"):
            width = vision["num_attention_heads"] * vision["head_dim"]
            if vision["hidden_size"] != width:
                expected = f"`num_attention_heads` times `head_dim`, {width}"
                raise unsupported(
                    "hidden_size", expected, vision["hidden_size"], "`vision_config`"
                )
        return llama_like.with_text_section(config, _resolve_text)

    def harmless_tensors(self, config: Config) -> Sequence[str]:
        """A layer that reuses keys and values may still store projections for them."""
        config = config.get("text_config", config)
        num_layers = config["num_hidden_layers"]
        sharing = range(num_layers - config["num_kv_shared_layers"], num_layers)
        return [rf"layers\.{i}\.self_attn\.[kv]_(proj|norm)\.weight" for i in sharing]


def _resolve_text(config: Config) -> Config:
    config = llama_like.resolve_heads(config, any_head_size=True)
    default = llama_like.every_nth_is_full(config, 6)
    config = llama_like.resolve_layer_types(config, default)
    config["layer_types"][-1] = llama_like.FULL  # Transformers insists on this.
    if config["num_kv_shared_layers"] >= config["num_hidden_layers"]:
        expected = "less than `num_hidden_layers`"
        key = "num_kv_shared_layers"
        raise unsupported(key, expected, config[key])
    return _resolve_rope(_resolve_global_heads(config))


def _resolve_global_heads(config: Config) -> Config:
    """Works out the heads of the layers with full attention, from either spelling."""
    has_own_count = config["attention_k_eq_v"]
    kv_heads = config["num_global_key_value_heads"] if has_own_count else None
    head_size = config["global_head_dim"]
    if config["per_layer_config"] is not None:
        overrides = _global_overrides(config)
        kv_heads = overrides.get("num_key_value_heads")
        head_size = overrides.get("head_dim", config["head_dim"])
    # KerasHub takes the keys for the values if and only if it is given this number.
    if config["attention_k_eq_v"]:
        kv_heads = kv_heads or config["num_key_value_heads"]
    elif kv_heads is not None:
        expected = "True, since the layers differ in their `num_key_value_heads`"
        raise unsupported("attention_k_eq_v", expected, False)
    return config | {
        "global_head_dim": head_size,
        "num_global_key_value_heads": kv_heads,
    }


def _global_overrides(config: Config) -> Config:
    """Returns the entry of `per_layer_config` that all full-attention layers share."""
    stored = config["per_layer_config"]
    by_layer = {int(index): entry for index, entry in stored.items() if entry}
    overrides = by_layer.get(config["num_hidden_layers"] - 1, {})
    expected_by_layer = {
        index: overrides
        for index, layer_type in enumerate(config["layer_types"])
        if layer_type == llama_like.FULL and overrides
    }
    has_other_keys = overrides.keys() - {"head_dim", "num_key_value_heads"}
    if by_layer != expected_by_layer or has_other_keys:
        expected = "the same head sizes for just the full-attention `layer_types`"
        raise unsupported("per_layer_config", expected, stored)
    return overrides


def _resolve_rope(config: Config) -> Config:
    defaults = _DEFAULT_ROPES
    if config["rope_parameters"]:  # Transformers then fills in nothing.
        defaults = {layer_type: {} for layer_type in defaults}
    config = read_rope_by_layer_type(config, defaults, ("default", "proportional"))
    sliding_rope = config["rope_parameters"][llama_like.SLIDING]
    key = "partial_rotary_factor"
    require_one_of(key, [1.0], sliding_rope[key], "`rope_parameters`")
    return config
