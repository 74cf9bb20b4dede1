"""T5, from Raffel et al. 2020, with Flan-T5 and mT5.

We convert its checkpoints ourselves, since KerasHub has the model but no converter.
"""

from collections.abc import Sequence
from types import MappingProxyType

import keras
import numpy as np

from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import require_count, require_one_of
from keras_samplers.models.checkpoints.weights import HEAD, CheckpointWeights
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import describe, private
from keras_samplers.models.keras_hub.stock import require, require_class
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.block import Block, Residual
from keras_samplers.models.transformer.layers import (
    Embedding,
    FeedForward,
    Lookup,
)
from keras_samplers.models.transformer.model import Stack, Transformer
from keras_samplers.models.transformer.positions import RelativeBias

_T5_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 32128,
        "d_model": 512,
        "d_kv": 64,
        "d_ff": 2048,
        "num_layers": 6,
        "num_decoder_layers": None,
        "num_heads": 8,
        "dropout_rate": 0.1,
        "layer_norm_epsilon": 1e-6,
        "feed_forward_proj": "relu",
        "dense_act_fn": None,  # This and the next win over `feed_forward_proj`.
        "is_gated_act": None,
        "tie_word_embeddings": None,
        "scale_decoder_outputs": None,
        "eos_token_id": 1,
    },
    required={
        "relative_attention_num_buckets": (32,),
        "relative_attention_max_distance": (128,),
        "is_encoder_decoder": (True,),
        "is_decoder": (False,),
    },
    harmless=("initializer_factor", "n_positions"),
    aliases={
        "hidden_size": "d_model",
        "num_attention_heads": "num_heads",
        "num_hidden_layers": "num_layers",
        "head_dim": "d_kv",
    },
)
_MT5_KEYS = _T5_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 250112,
        "d_ff": 1024,
        "num_layers": 8,
        "num_heads": 6,
        "feed_forward_proj": "gated-gelu",
        "decoder_start_token_id": 0,
    }
)
# Keras's name for each activation of Transformers'.
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "silu": "silu",
    "gelu_new": "keras_hub>gelu_approximate",
}


class T5(Family):
    task_name = "T5Seq2SeqLM"
    config_keys = MappingProxyType({"t5": _T5_KEYS, "mt5": _MT5_KEYS})
    embedding_names = (
        "shared.weight",
        "encoder.embed_tokens.weight",
        "decoder.embed_tokens.weight",
    )

    def resolve(self, config: Config) -> Config:
        if config["num_decoder_layers"] is None:
            config = config | {"num_decoder_layers": config["num_layers"]}
        for key in ("num_layers", "num_decoder_layers"):
            require_count(key, config[key])
        # Transformers 4 scaled the last hidden state if the head was tied. Version 5
        # ties any head that is not stored apart, and its mT5 never scales.
        scales = config["scale_decoder_outputs"]
        if scales is None:
            scales = config["tie_word_embeddings"] is not False
        return _resolve_activation(config) | {
            "scale_decoder_outputs": scales and config["model_type"] == "t5",
            "tie_word_embeddings": True,
        }

    def build_backbone(self, config: Config, dtype: object) -> keras.Model:
        from keras_samplers.models.keras_hub.uneven_backbones import UnevenT5Backbone

        name = _ACTIVATIONS[config["dense_act_fn"]]
        # KerasHub scales the last hidden state if and only if it ties the head.
        ties_and_scales = (
            config["tie_word_embeddings"] and config["scale_decoder_outputs"]
        )
        return UnevenT5Backbone.with_depths(
            vocabulary_size=config["vocab_size"],
            num_encoder_layers=config["num_layers"],
            num_decoder_layers=config["num_decoder_layers"],
            num_heads=config["num_heads"],
            hidden_dim=config["d_model"],
            intermediate_dim=config["d_ff"],
            key_value_dim=config["d_kv"],
            dropout=config["dropout_rate"],
            activation=keras.saving.get_registered_object(name) or name,
            use_gated_activation=config["is_gated_act"],
            layer_norm_epsilon=config["layer_norm_epsilon"],
            tie_embedding_weights=ties_and_scales,
            dtype=dtype,
        )

    def harmless_tensors(self, config: Config) -> Sequence[str]:
        # Google's checkpoints have this table, which cross-attention never used.
        return [r"decoder\.block\.0\.layer\.1\.\w+\.relative_attention_bias\.weight"]

    def copy_weights(
        self, backbone: keras.Model, config: Config, weights: CheckpointWeights
    ) -> None:
        table = backbone.token_embedding
        weights.port_weight(table.embeddings, "shared.weight")
        if not table.tie_weights and config["scale_decoder_outputs"]:
            head = weights.get_tensor(HEAD).astype("float32").T
            scale = config["d_model"] ** -0.5
            weights.assign(table.reverse_embeddings, head * scale, HEAD)
        for side in ("encoder", "decoder"):
            norm = getattr(backbone, f"{side}_layer_norm")
            weights.port_weight(norm.weight, f"{side}.final_layer_norm.weight")
            for i, layer in enumerate(getattr(backbone, f"{side}_transformer_layers")):
                _copy_layer(weights, layer, f"{side}.block.{i}.layer")

    def describe(self, backbone: keras.Model) -> Transformer:
        table = backbone.token_embedding
        scale = backbone.hidden_dim**-0.5 if backbone.tie_embedding_weights else None
        return Transformer(
            decoder=_describe_stack(backbone, "decoder"),
            head=describe.head(table, scale),
            hidden_size=table.output_dim,
            dtype=table.compute_dtype,
            encoder=_describe_stack(backbone, "encoder"),
        )


def _resolve_activation(config: Config) -> Config:
    """Splits `feed_forward_proj`, such as "gated-gelu", into its two parts."""
    projection = config["feed_forward_proj"]
    activation = config["dense_act_fn"]
    if activation is None:
        known = [f"{gate}{name}" for gate in ("", "gated-") for name in _ACTIVATIONS]
        require_one_of("feed_forward_proj", known, projection)
        means_tanh_gelu = projection == "gated-gelu"
        activation = (
            "gelu_new" if means_tanh_gelu else projection.removeprefix("gated-")
        )
    require_one_of("dense_act_fn", list(_ACTIVATIONS), activation)
    is_gated = config["is_gated_act"]
    if is_gated is None:
        is_gated = projection.startswith("gated-")
    return config | {"dense_act_fn": activation, "is_gated_act": is_gated}


def _copy_layer(weights: CheckpointWeights, layer: keras.Layer, prefix: str) -> None:
    """Transformers numbers the parts of a layer: each attention, and then the MLP."""
    norm = layer.self_attention_layer_norm
    weights.port_weight(norm.weight, f"{prefix}.0.layer_norm.weight")
    _copy_attention(weights, layer.self_attention, f"{prefix}.0.SelfAttention")
    if layer.is_decoder:
        norm = layer.cross_attention_layer_norm
        weights.port_weight(norm.weight, f"{prefix}.1.layer_norm.weight")
        _copy_attention(weights, layer.cross_attention, f"{prefix}.1.EncDecAttention")
    mlp = f"{prefix}.{2 if layer.is_decoder else 1}"
    weights.port_weight(layer.layer_norm.weight, f"{mlp}.layer_norm.weight")
    if layer.use_gated_activation:
        weights.copy_dense(layer.input_projector, f"{mlp}.DenseReluDense.wi_0")
        weights.copy_dense(layer.gate_projector, f"{mlp}.DenseReluDense.wi_1")
    else:
        weights.copy_dense(layer.input_projector, f"{mlp}.DenseReluDense.wi")
    weights.copy_dense(layer.output_projector, f"{mlp}.DenseReluDense.wo")


def _copy_attention(weights: CheckpointWeights, layer: keras.Layer, name: str) -> None:
    weights.copy_dense(layer.query_projector, f"{name}.q")
    weights.copy_dense(layer.key_projector, f"{name}.k")
    weights.copy_dense(layer.value_projector, f"{name}.v")
    weights.copy_dense(layer.output_projector, f"{name}.o")
    if layer.use_relative_attention_bias:
        table_name = f"{name}.relative_attention_bias.weight"
        weights.port_weight(layer.relative_attention_bias, table_name)


def _describe_stack(backbone: keras.Model, side: str) -> Stack:
    """Describes the `side` that is `"encoder"` or `"decoder"`."""
    layers = getattr(backbone, f"{side}_transformer_layers")
    require(len(layers) == getattr(backbone, f"num_{side}_layers", backbone.num_layers))
    return Stack(
        Embedding(describe.token_embedding(backbone.token_embedding)),
        tuple(_describe_layer(layer) for layer in layers),
        describe.norm(getattr(backbone, f"{side}_layer_norm")),
        # All layers use the table of the first.
        _describe_relative_bias(layers[0].self_attention),
    )


def _describe_layer(layer: keras.Layer) -> Block:
    require_class(layer, "T5TransformerLayer")
    activated = describe.dense(layer.input_projector)
    down = describe.dense(layer.output_projector)
    if layer.use_gated_activation:  # What KerasHub calls the gate has no activation.
        mlp = FeedForward(describe.dense(layer.gate_projector), down, gate=activated)
    else:
        mlp = FeedForward(activated, down)
    cross_attention = None
    if layer.is_decoder:
        cross_attention = _describe_attention(
            layer.cross_attention, layer.cross_attention_layer_norm
        )
    return Block(
        _describe_attention(layer.self_attention, layer.self_attention_layer_norm),
        Residual(mlp, describe.norm(layer.layer_norm)),
        cross_attention,
    )


def _describe_attention(layer: keras.Layer, norm: keras.Layer) -> Residual:
    require_class(layer, "T5MultiHeadAttention")
    attention = Attention(
        query=describe.dense(layer.query_projector),
        key=describe.dense(layer.key_projector),
        value=describe.dense(layer.value_projector),
        output=describe.dense(layer.output_projector),
        kv_heads=layer.num_heads,
        group_size=1,
        head_size=layer.key_value_dim,
        scale=1.0,
    )
    return Residual(attention, describe.norm(norm))


def _describe_relative_bias(attention: keras.Layer) -> RelativeBias:
    max_distance = attention.relative_attention_max_distance
    distances = np.arange(-max_distance, max_distance + 1, dtype="int32")
    return RelativeBias(
        Lookup(attention.relative_attention_bias, "float32"),
        private.relative_position_buckets(attention, -distances),
    )
