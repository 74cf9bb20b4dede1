"""gpt-oss, from OpenAI 2025: a mixture of experts, with attention sinks.

We copy its tensors ourselves, since KerasHub's converter takes only experts in MXFP4.
"""

from types import MappingProxyType
from typing import Any

import keras
import numpy as np

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import unsupported
from keras_samplers.models.checkpoints.rope import ROTARY_LAYER_TYPES, read_rope
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import describe

_KEYS = (
    llama_like.LLAMA_LIKE_KEYS
    | llama_like.ROUTER_KEYS
    | ConfigKeys(
        honoured={
            "vocab_size": 201088,
            "hidden_size": 2880,
            "intermediate_size": 2880,
            "num_hidden_layers": 36,
            "num_attention_heads": 64,
            "num_key_value_heads": 8,
            "head_dim": 64,
            "max_position_embeddings": 131072,
            "rms_norm_eps": 1e-5,
            "rope_theta": 150_000.0,
            "sliding_window": 128,
            "num_local_experts": 128,
            "num_experts_per_tok": 4,
            "swiglu_alpha": 1.702,
            "swiglu_limit": 7.0,
            "quantization_config": None,
        },
        required={"attention_bias": (True,)},
        # OpenAI's own code reads the last two.
        harmless=("hidden_act", "experts_per_token", "initial_context_length"),
        aliases={"num_experts": "num_local_experts"},
    )
)
_DEFAULT_ROPE = {
    "rope_type": "yarn",
    "factor": 32.0,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}
# What each four bits mean in MXFP4: a sign, two bits of exponent, one of mantissa.
_FP4_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], "float32")
_FP4_VALUES = np.concatenate([_FP4_MAGNITUDES, -_FP4_MAGNITUDES])
_EXPONENT_BIAS = 127


class GptOss(Family):
    task_name = "GptOssCausalLM"
    config_keys = MappingProxyType({"gpt_oss": _KEYS})

    def resolve(self, config: Config) -> Config:
        quantization = config["quantization_config"]
        if quantization and quantization.get("quant_method") != "mxfp4":
            raise unsupported("quantization_config", "absent, or MXFP4", quantization)
        if config["sliding_window"] == 1:
            raise unsupported("sliding_window", "at least 2", 1)
        config = llama_like.resolve_heads(config, any_head_size=True)
        default = llama_like.every_nth_is_full(config, 2)
        config = llama_like.resolve_layer_types(config, default)
        config["rope_parameters"] = config["rope_parameters"] or _DEFAULT_ROPE
        return read_rope(config, ROTARY_LAYER_TYPES)

    def backbone_arguments(self, config: Config) -> dict[str, Any]:
        return {"output_router_logits": False}  # With those, KerasHub's model fails.

    def copy_weights(
        self, backbone: keras.Model, config: Config, weights: CheckpointWeights
    ) -> None:
        layers = backbone.transformer_layers
        norms = [(x.input_layernorm, x.post_attention_layernorm) for x in layers]
        llama_like.copy_embedding_and_norms(backbone, norms, weights)
        for i, layer in enumerate(layers):
            attention = layer.self_attention_layer
            projections = describe.public_projections(attention)
            llama_like.copy_attention(projections, weights, f"layers.{i}.self_attn")
            weights.port_weight(attention.sinks, f"layers.{i}.self_attn.sinks")
            mlp = layer.sparse_moe_block
            weights.copy_dense(mlp.router.router_dense, f"layers.{i}.mlp.router")
            for projection in ("gate_up_proj", "down_proj"):
                name = f"layers.{i}.mlp.experts.{projection}"
                kernels = _expert_kernels(weights, name)
                weights.assign(getattr(mlp.experts, projection), kernels, name)
                bias = getattr(mlp.experts, f"{projection}_bias")
                weights.port_weight(bias, f"{name}_bias")

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        llama_like.correct_rope(backbone, config)
        layers = backbone.transformer_layers
        for layer, layer_type in zip(layers, config["layer_types"], strict=True):
            # KerasHub slides the other layers, and does not count the token itself.
            slides = layer_type == llama_like.SLIDING
            window = config["sliding_window"] - 1 if slides else None
            layer.self_attention_layer.sliding_window = window
            layer.sparse_moe_block.experts.alpha = config["swiglu_alpha"]
            layer.sparse_moe_block.experts.limit = config["swiglu_limit"]


def _expert_kernels(weights: CheckpointWeights, name: str) -> np.ndarray:
    """Returns `[experts, inputs, outputs]`, from floats or from MXFP4.

    MXFP4 has blocks of 32 inputs, two to a byte, and an exponent for each block.
    """
    if f"{name}_blocks" not in weights:
        return weights.get_tensor(name)
    blocks = weights.stored(f"{name}_blocks").read(("U8",))
    exponents = weights.stored(f"{name}_scales").read(("U8",)).astype("int32")
    nibbles = np.stack([blocks & 15, blocks >> 4], axis=-1)
    values = np.ldexp(_FP4_VALUES[nibbles], exponents[..., None, None] - _EXPONENT_BIAS)
    return values.reshape(*blocks.shape[:2], -1).swapaxes(1, 2)
