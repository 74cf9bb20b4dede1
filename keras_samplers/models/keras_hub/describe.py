"""Describes, for the fast path, the Keras layers that many families are made of.

Each function takes a layer of Keras or KerasHub, and returns a node of a `Transformer`
that computes the same from the same variables. It raises `Unsupported` if it cannot.
"""

import functools
import math
from collections.abc import Hashable, Sequence

import keras
import numpy as np

from keras_samplers.models.keras_hub import private
from keras_samplers.models.keras_hub.stock import require, require_class
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.layers import (
    Dense,
    Embedding,
    FeedForward,
    Head,
    KerasLayer,
    Layer,
    Lookup,
    Norm,
)
from keras_samplers.models.transformer.model import Stack, Transformer
from keras_samplers.models.transformer.positions import Rotary

_RMS_NORMS = (
    "LlamaLayerNorm",
    "MistralLayerNormalization",
    "Phi3LayerNorm",
    "QwenLayerNorm",
    "Qwen3LayerNorm",
    "RMSNormalization",
    "T5LayerNorm",
)
_HEADS_FIRST_EQUATIONS = ("btd,ndh->btnh", "bsd,kdh->bskh")
# RoPE frequencies by their layer's settings. Most layers of a model have the same.
_FREQUENCIES: dict[Hashable, np.ndarray] = {}


def _is_plain(layer: keras.Layer) -> bool:
    """Whether a layer uses its weights as they are: no quantization, LoRA or cast."""
    return (
        layer.quantization_mode is None
        and not getattr(layer, "lora_enabled", False)
        and layer.compute_dtype == layer.variable_dtype
    )


def dense(layer: keras.Layer) -> Layer:
    """Describes a `Dense`, or an `EinsumDense` that acts as one."""
    require_class(layer, "Dense", "EinsumDense")
    if not _is_plain(layer):
        input_shape = layer.get_build_config()["input_shape"]
        takes_heads = len(input_shape) == 4 and hasattr(layer, "equation")
        token_shape = input_shape[-2:] if takes_heads else input_shape[-1:]
        return KerasLayer(layer, tuple(token_shape))
    is_linear = layer.activation is keras.activations.linear
    return Dense(
        layer.kernel,
        layer.bias,
        activation=None if is_linear else layer.activation,
        heads_first=getattr(layer, "equation", "") in _HEADS_FIRST_EQUATIONS,
    )


def gated_feedforward(
    *, up: keras.Layer, down: keras.Layer, gate: keras.Layer, activation: Layer
) -> FeedForward:
    """Describes the MLP `down(activation(gate(x)) * up(x))`, from its dense layers."""
    require(callable(activation))
    return FeedForward(dense(up), dense(down), dense(gate), activation)


def norm(layer: keras.Layer) -> Layer:
    """Describes a layer normalization or an RMS normalization of the last axis."""
    require_class(layer, "LayerNormalization", *_RMS_NORMS)
    require(np.ravel(getattr(layer, "axis", -1)).tolist() in ([-1], [2]))
    if type(layer).__name__ in _RMS_NORMS:
        (scale,) = layer.weights
        is_gemmas = "gemma" in type(layer).__module__  # Its class has Keras's name.
        return Norm(scale, None, layer.epsilon, adds_one=is_gemmas)
    if layer.center and layer.scale and not layer.rms_scaling:
        return Norm(layer.gamma, layer.beta, layer.epsilon)
    return KerasLayer(layer, (layer.get_build_config()["input_shape"][-1],))


def rotary(layer: keras.Layer, head_size: int) -> Rotary:
    """Describes a `RotaryEmbedding`, or Llama's subclass of it."""
    require_class(layer, "RotaryEmbedding", "LlamaRotaryEmbedding")
    require((layer.sequence_axis, layer.feature_axis) == (1, -1))
    settings = [
        (name, value)
        for name, value in vars(layer).items()
        if isinstance(value, int | float | str) and name not in ("name", "_path")
    ]
    key = (type(layer), head_size, *settings)
    if key not in _FREQUENCIES:
        _FREQUENCIES[key] = private.rotary_frequencies(layer, head_size)
    amplitude = 1.0
    if layer.rope_type == "yarn":
        amplitude += 0.1 * math.log(layer.scaling_factor)
    return Rotary(tuple(_FREQUENCIES[key].tolist()), amplitude)


def public_projections(attention_layer: keras.Layer) -> private.Projections:
    """Returns the dense layers of an attention that calls them `query_dense` etc."""
    return private.Projections(
        attention_layer.query_dense,
        attention_layer.key_dense,
        attention_layer.value_dense,
        attention_layer.output_dense,
    )


def attention(
    projections: private.Projections,
    *,
    scale: float | None = None,
    query_norm: Layer | None = None,
    key_norm: Layer | None = None,
    soft_cap: float | None = None,
) -> Attention:
    """Describes attention from four `EinsumDense` layers, whose shapes show its heads.

    The keyword arguments are those of `Attention`.
    """
    kv_heads, head_size = projections.key.partial_output_shape[-2:]
    require(tuple(projections.value.partial_output_shape[-2:]) == (kv_heads, head_size))
    query_heads = projections.query.partial_output_shape[-2]
    return Attention(
        query=dense(projections.query),
        key=dense(projections.key),
        value=dense(projections.value),
        output=dense(projections.output),
        kv_heads=kv_heads,
        group_size=query_heads // kv_heads,
        head_size=head_size,
        scale=scale,
        query_norm=query_norm,
        key_norm=key_norm,
        soft_cap=soft_cap,
    )


def token_embedding(layer: keras.Layer) -> Layer:
    """Describes an `Embedding`, or the forward direction of a `ReversibleEmbedding`."""
    require_class(layer, "Embedding", "ReversibleEmbedding")
    if layer.quantization_mode is not None or layer.lora_enabled:
        return KerasLayer(layer, ())
    return Lookup(layer.embeddings, layer.compute_dtype)


def position_embedding(layer: keras.Layer) -> Layer:
    """Describes a `PositionEmbedding`, which is a learned table."""
    require_class(layer, "PositionEmbedding")
    return Lookup(layer.position_embeddings, layer.compute_dtype, clips=True)


def head(embedding: keras.Layer, scale: float | None = None) -> Head:
    """Describes the reverse direction of a `ReversibleEmbedding`.

    `scale` multiplies the hidden states first.
    """
    require_class(embedding, "ReversibleEmbedding")
    same_dtypes = (None, embedding.compute_dtype)
    if not _is_plain(embedding) or embedding.reverse_dtype not in same_dtypes:
        reverse = functools.partial(embedding, reverse=True)
        return Head(KerasLayer(reverse, (embedding.output_dim,)), scale)
    if embedding.tie_weights:
        product = Dense(embedding.embeddings, transposed=True)
    else:
        product = Dense(embedding.reverse_embeddings)
    return Head(product, scale, embedding.logit_soft_cap)


def decoder_only(
    backbone: keras.Model,
    blocks: Sequence[Block],
    final_norm: keras.Layer,
    *,
    positions: Layer | None = None,
    embedding_scale: float | None = None,
) -> Transformer:
    """Describes a causal model whose `token_embedding` is also its head.

    Args:
        backbone: The KerasHub backbone.
        blocks: The description of each of its layers.
        final_norm: The Keras layer that follows the last of those.
        positions: The description of its position embedding, if it has one.
        embedding_scale: Multiplies the token embeddings.
    """
    require(len(blocks) == backbone.num_layers)
    table = backbone.token_embedding
    embedding = Embedding(token_embedding(table), positions, embedding_scale)
    decoder = Stack(embedding, tuple(blocks), norm(final_norm))
    return Transformer(decoder, head(table), table.output_dim, table.compute_dtype)
