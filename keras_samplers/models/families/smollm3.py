"""SmolLM3: Llama in which some layers have no RoPE."""

from types import MappingProxyType

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import (
    unsupported,
)
from keras_samplers.models.checkpoints.rope import (
    read_rope,
)
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import describe
from keras_samplers.models.keras_hub.stock import require, require_class
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.block import AttentionSpec, Block, Residual
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.positions import Rotary

_KEYS = llama_like.LLAMA_LIKE_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 128256,
        "hidden_size": 2048,
        "num_hidden_layers": 36,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
        "no_rope_layers": None,
        "no_rope_layer_interval": 4,
        "use_sliding_window": False,
        "sliding_window": None,
        "attention_dropout": 0.0,
        "bos_token_id": 128000,
        "eos_token_id": 128001,
    },
    harmless=("max_window_layers",),
)


class SmolLM3(Family):
    task_name = "SmolLM3CausalLM"
    config_keys = MappingProxyType({"smollm3": _KEYS})

    def resolve(self, config: Config) -> Config:
        num_layers = config["num_hidden_layers"]
        # Despite its name, this list is 1 for a layer that has RoPE.
        has_rope = config["no_rope_layers"] or [
            number % config["no_rope_layer_interval"] != 0
            for number in range(1, num_layers + 1)
        ]
        if len(has_rope) < num_layers:
            expected = "as long as `num_hidden_layers`"
            raise unsupported("no_rope_layers", expected, has_rope)
        would_slide = config["use_sliding_window"] and not all(has_rope)
        llama_like.refuse_sliding_window(config, would_slide)
        config = llama_like.resolve_heads(config, any_head_size=False)
        return read_rope(config, ["default"]) | {
            "no_rope_layers": has_rope,
            "layer_types": [llama_like.FULL] * num_layers,
        }

    def build_backbone(self, config: Config, dtype: object) -> keras.Model:
        # KerasHub's SmolLM3 does not pass its `dtype` on to its layers.
        default_policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy(dtype or default_policy)
        try:
            return super().build_backbone(config, dtype)
        finally:
            keras.config.set_dtype_policy(default_policy)

    def describe(self, backbone: keras.Model) -> Transformer:
        layers = [_describe_layer(layer) for layer in backbone.transformer_layers]
        return describe.decoder_only(backbone, layers, backbone.norm)


def _describe_layer(layer: keras.Layer) -> Block:
    require_class(layer, "SmolLM3DecoderLayer")
    self_attn = require_class(layer.self_attn, "SmolLM3Attention")
    require_class(layer.mlp, "SmolLM3MLP")
    attention = Attention(
        query=describe.dense(self_attn.q_proj),
        key=describe.dense(self_attn.k_proj),
        value=describe.dense(self_attn.v_proj),
        output=describe.dense(self_attn.o_proj),
        kv_heads=self_attn.num_key_value_heads,
        group_size=self_attn.num_key_value_groups,
        head_size=self_attn.head_dim,
    )
    mlp = describe.gated_feedforward(
        up=layer.mlp.up_proj,
        down=layer.mlp.down_proj,
        gate=layer.mlp.gate_proj,
        activation=keras.activations.silu,
    )
    rotary = None
    if self_attn.use_rope:
        rotary = _describe_rotary(self_attn.rotary_embedding, self_attn.head_dim)
    return Block(
        Residual(attention, describe.norm(layer.input_layernorm)),
        Residual(mlp, describe.norm(layer.post_attention_layernorm)),
        attention_spec=AttentionSpec(rotary),
    )


def _describe_rotary(layer: keras.Layer, head_size: int) -> Rotary:
    require_class(layer, "SmolLM3RotaryEmbedding")
    frequencies = layer.inv_freq.numpy().tolist()
    require(2 * len(frequencies) == head_size)  # All features of a head must rotate.
    return Rotary(tuple(frequencies), layer.attention_scaling)
