"""Copies tensors with BART's names, which Whisper shares, into KerasHub's layers."""

import keras

from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.keras_hub import private


def copy_layer(
    weights: CheckpointWeights,
    layer: keras.Layer,
    prefix: str,
    has_key_bias: bool = True,
) -> None:
    """Fills a `TransformerEncoder` or a `TransformerDecoder`."""

    def copy_attention(attention: keras.Layer, norm: keras.Layer, name: str) -> None:
        weights.copy_dense(attention.query_dense, f"{name}.q_proj")
        weights.copy_dense(attention.key_dense, f"{name}.k_proj", has_bias=has_key_bias)
        weights.copy_dense(attention.value_dense, f"{name}.v_proj")
        weights.copy_dense(attention.output_dense, f"{name}.out_proj")
        copy_norm(weights, norm, f"{name}_layer_norm")

    sublayers = private.standard_sublayers(layer)
    copy_attention(sublayers.attention, sublayers.attention_norm, f"{prefix}.self_attn")
    if sublayers.cross_attention is not None:
        name = f"{prefix}.encoder_attn"
        copy_attention(sublayers.cross_attention, sublayers.cross_attention_norm, name)
    weights.copy_dense(sublayers.up, f"{prefix}.fc1")
    weights.copy_dense(sublayers.down, f"{prefix}.fc2")
    copy_norm(weights, sublayers.feedforward_norm, f"{prefix}.final_layer_norm")


def copy_norm(weights: CheckpointWeights, layer: keras.Layer, name: str) -> None:
    """Fills a `LayerNormalization`."""
    weights.port_weight(layer.gamma, f"{name}.weight")
    weights.port_weight(layer.beta, f"{name}.bias")
