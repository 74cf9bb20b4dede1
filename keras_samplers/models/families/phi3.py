"""Phi-3, from Abdin et al. 2024, and Phi-4.

We convert its checkpoints ourselves, since KerasHub has the model but no converter.
KerasHub's Phi-3 has no sliding window. A checkpoint that needs one, such as
Phi-3-mini-4k, becomes KerasHub's Mistral, which is otherwise the same.

Phi-3's long-context RoPE changes the rotation of all tokens once the sequence reaches a
certain length. Such a checkpoint is refused, and such a preset stays off the fast path.
"""

from types import MappingProxyType

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.rope import (
    read_rope,
)
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.families import llama_like
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import describe, private
from keras_samplers.models.keras_hub.classes import import_keras_hub
from keras_samplers.models.keras_hub.stock import has_class, require_class
from keras_samplers.models.transformer.block import AttentionSpec, Block, Residual
from keras_samplers.models.transformer.model import Transformer

_KEYS = llama_like.LLAMA_LIKE_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "sliding_window": None,
        "bos_token_id": 1,
        "eos_token_id": 32000,
    },
    harmless=("resid_pdrop", "embd_pdrop"),
)


class Phi3(Family):
    task_name = "Phi3CausalLM"
    config_keys = MappingProxyType({"phi3": _KEYS})

    def resolve(self, config: Config) -> Config:
        llama_like.require_no_layer_types(config)
        config = llama_like.resolve_heads(config, any_head_size=False)
        return read_rope(config, ["default"])

    def build_backbone(self, config: Config, dtype: object) -> keras.Model:
        models = import_keras_hub().models
        arguments = {
            "vocabulary_size": config["vocab_size"],
            "num_layers": config["num_hidden_layers"],
            "hidden_dim": config["hidden_size"],
            "intermediate_dim": config["intermediate_size"],
            "num_query_heads": config["num_attention_heads"],
            "num_key_value_heads": config["num_key_value_heads"],
            "layer_norm_epsilon": config["rms_norm_eps"],
            "rope_max_wavelength": config["rope_parameters"]["rope_theta"],
            "dtype": dtype,
        }
        context = config["max_position_embeddings"]
        window = config["sliding_window"] or context
        if window < context:
            return models.MistralBackbone(**arguments, sliding_window=window)
        return models.Phi3Backbone(**arguments, max_sequence_length=context)

    def copy_weights(
        self, backbone: keras.Model, config: Config, weights: CheckpointWeights
    ) -> None:
        layers = [_take_apart(layer) for layer in backbone.transformer_layers]
        norms = [(layer.attention_norm, layer.feedforward_norm) for layer, _ in layers]
        llama_like.copy_embedding_and_norms(backbone, norms, weights)
        query_end = config["num_attention_heads"] * config["head_dim"]
        key_end = query_end + config["num_key_value_heads"] * config["head_dim"]
        gate_end = config["intermediate_size"]
        for i, (layer, projections) in enumerate(layers):
            name = f"layers.{i}.self_attn.qkv_proj"
            weights.copy_dense(projections.query, name, slice(query_end))
            weights.copy_dense(projections.key, name, slice(query_end, key_end))
            weights.copy_dense(projections.value, name, slice(key_end, None))
            weights.copy_dense(projections.output, f"layers.{i}.self_attn.o_proj")
            name = f"layers.{i}.mlp.gate_up_proj"
            weights.copy_dense(layer.gate, name, slice(gate_end))
            weights.copy_dense(layer.up, name, slice(gate_end, None))
            weights.copy_dense(layer.down, f"layers.{i}.mlp.down_proj")

    def describe(self, backbone: keras.Model) -> Transformer:
        layers = [_describe_layer(layer) for layer in backbone.transformer_layers]
        return describe.decoder_only(backbone, layers, backbone.layer_norm)


def _take_apart(layer: keras.Layer) -> tuple[private.Sublayers, private.Projections]:
    """Returns the parts of a layer of KerasHub's Phi-3 or Mistral."""
    if has_class(layer, "MistralTransformerDecoder"):
        sublayers = private.llama_sublayers(layer)
        return sublayers, private.projections(sublayers.attention)
    sublayers = private.Sublayers(
        attention=layer.attention,
        attention_norm=layer.pre_attention_layernorm,
        up=layer.feedforward_intermediate_dense,
        down=layer.feedforward_output_dense,
        feedforward_norm=layer.post_attention_layernorm,
        gate=layer.feedforward_gate_dense,
    )
    return sublayers, describe.public_projections(layer.attention)


def _describe_layer(layer: keras.Layer) -> Block:
    require_class(layer, "Phi3Decoder")
    require_class(layer.attention, "Phi3Attention")
    attention = describe.attention(
        describe.public_projections(layer.attention),
        scale=private.score_scale(layer.attention),
    )
    mlp = describe.gated_feedforward(
        up=layer.feedforward_intermediate_dense,
        down=layer.feedforward_output_dense,
        gate=layer.feedforward_gate_dense,
        activation=layer.activation,
    )
    rotary_embedding = layer.attention.rotary_embedding_layer
    spec = AttentionSpec(describe.rotary(rotary_embedding, attention.head_size))
    return Block(
        Residual(attention, describe.norm(layer.pre_attention_layernorm)),
        Residual(mlp, describe.norm(layer.post_attention_layernorm)),
        attention_spec=spec,
    )
