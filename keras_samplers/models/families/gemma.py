"""Gemma 1 and 2, from the Gemma Team's reports of 2024.

Gemma 2 adds a norm after each branch, soft caps, and a sliding window in some layers.
"""

from collections.abc import Mapping
from types import MappingProxyType

import keras

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.rope import (
    ROPE_KEYS,
    ROTARY_LAYER_TYPES,
    read_rope,
    set_rope,
)
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import describe
from keras_samplers.models.keras_hub.stock import require_class
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.block import AttentionSpec, Block, Residual
from keras_samplers.models.transformer.model import Transformer

GEMMA_KEYS = llama_like.DECODER_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 256000,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
        "sliding_window": 4096,
        "final_logit_softcapping": None,
        "bos_token_id": 2,
        "eos_token_id": 1,
    },
    required={
        "hidden_activation": ("gelu_pytorch_tanh", "gelu_new"),
        "use_bidirectional_attention": (None, False),
        "partial_rotary_factor": (None, 1.0),
    },
    harmless=("hidden_act", "sliding_window_size"),
)
_GEMMA2_KEYS = (
    GEMMA_KEYS
    | ROPE_KEYS
    | ConfigKeys(
        honoured={
            "query_pre_attn_scalar": 256,
            "attn_logit_softcapping": 50.0,
            "final_logit_softcapping": 30.0,
        }
    )
)
_GEMMA1_KEYS = llama_like.LLAMA_LIKE_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 256000,
        "hidden_size": 3072,
        "intermediate_size": 24576,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "head_dim": 256,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
        "bos_token_id": 2,
        "eos_token_id": 1,
    },
    required={
        # Google's configs say "gelu", and Transformers reads that as the tanh form.
        "hidden_act": ("gelu_pytorch_tanh", "gelu_new", "gelu"),
        "use_bidirectional_attention": (None, False),
    },
    # Only Gemma 2 reads these.
    harmless=(
        *("hidden_activation", "query_pre_attn_scalar", "sliding_window"),
        *("attn_logit_softcapping", "final_logit_softcapping"),
    ),
)


def correct_gemma(
    backbone: keras.Model, config: Config, ropes: Mapping[str, Config]
) -> None:
    """Sets what KerasHub's Gemma 1 to 3 hard-code.

    Args:
        backbone: The KerasHub backbone.
        config: The config of its text decoder.
        ropes: The RoPE settings for each type of layer.
    """
    llama_like.correct_epsilons(backbone, config)
    layers = backbone.transformer_layers
    for layer, layer_type in zip(layers, config["layer_types"], strict=True):
        attention = layer.attention
        set_rope(attention.rope_layer, ropes[layer_type])
        attention.use_sliding_window_attention = layer_type == llama_like.SLIDING
        # Once it is built, the layer reads `hidden_dim` only to scale its scores.
        attention.query_head_dim_normalize = False
        scalar = config["query_pre_attn_scalar"]
        attention.hidden_dim = scalar * attention.num_query_heads


class Gemma(Family):
    task_name = "GemmaCausalLM"
    config_keys = MappingProxyType({"gemma": _GEMMA1_KEYS, "gemma2": _GEMMA2_KEYS})

    def resolve(self, config: Config) -> Config:
        config = llama_like.resolve_heads(config, any_head_size=True)
        is_gemma2 = config["model_type"] == "gemma2"
        if not is_gemma2:
            config |= {
                "query_pre_attn_scalar": config["head_dim"],
                "sliding_window": None,
            }
            llama_like.require_no_layer_types(config)
        default = llama_like.every_nth_is_full(config, 2 if is_gemma2 else 1)
        return read_rope(
            llama_like.resolve_layer_types(config, default), ROTARY_LAYER_TYPES
        )

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        rope: Config = config["rope_parameters"]
        correct_gemma(backbone, config, dict.fromkeys(config["layer_types"], rope))

    def describe(self, backbone: keras.Model) -> Transformer:
        for layer in backbone.transformer_layers:
            require_class(layer, "GemmaDecoderBlock")
            require_class(layer.attention, "CachedGemmaAttention")
        return describe_gemma(backbone)


def describe_gemma(backbone: keras.Model) -> Transformer:
    """Describes a Gemma 1, 2 or 3. The caller must check the classes of its layers."""
    layers = [_describe_layer(layer) for layer in backbone.transformer_layers]
    # The scale is rounded as the model rounds it, which matters in bfloat16.
    dtype = backbone.token_embedding.compute_dtype
    scale = float(keras.ops.cast(keras.ops.sqrt(backbone.hidden_dim), dtype))
    return describe.decoder_only(
        backbone, layers, backbone.layer_norm, embedding_scale=scale
    )


def _describe_layer(layer: keras.Layer) -> Block:
    attention = Residual(
        _describe_attention(layer.attention), describe.norm(layer.pre_attention_norm)
    )
    if layer.use_post_attention_norm:
        post_norm = describe.norm(layer.post_attention_norm)
        attention = attention._replace(post_norm=post_norm)

    mlp = describe.gated_feedforward(
        up=layer.gating_ffw_2,
        down=layer.ffw_linear,
        gate=layer.gating_ffw,
        activation=_tanh_gelu,
    )
    feedforward = Residual(mlp, describe.norm(layer.pre_ffw_norm))
    if layer.use_post_ffw_norm:
        feedforward = feedforward._replace(post_norm=describe.norm(layer.post_ffw_norm))

    rotary = describe.rotary(layer.attention.rope_layer, layer.attention.head_dim)
    sliding_window = None
    if layer.attention.use_sliding_window_attention:
        sliding_window = layer.attention.sliding_window_size
    spec = AttentionSpec(rotary, sliding_window)
    return Block(attention, feedforward, attention_spec=spec)


def _describe_attention(layer: keras.Layer) -> Attention:
    if layer.query_head_dim_normalize:
        scale = layer.head_dim**-0.5
    else:
        scale = (layer.hidden_dim // layer.num_query_heads) ** -0.5
    has_norms = getattr(layer, "use_query_key_norm", False)  # Only Gemma 3 has them.
    return describe.attention(
        describe.public_projections(layer),
        scale=scale,
        query_norm=describe.norm(layer.query_norm) if has_norms else None,
        key_norm=describe.norm(layer.key_norm) if has_norms else None,
        soft_cap=layer.logit_soft_cap,
    )


def _tanh_gelu(x: Tensor) -> Tensor:
    return keras.activations.gelu(x, approximate=True)
