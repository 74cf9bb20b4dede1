"""Describes the layers of Keras and KerasHub that many families are made of."""

import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.block import Block
from keras_samplers.models.transformer.layers import (
    Dense,
    Embedding,
    Head,
    Layer,
    Lookup,
    Norm,
    Opaque,
    Target,
)
from keras_samplers.models.transformer.model import Stack, Transformer
from keras_samplers.models.transformer.positions import Rotary
from keras_samplers.models.transformer.stock import expect, require

_OUTLIERS = 8
_FREQUENCIES: dict[Any, np.ndarray] = {}
_RMS_NORMS = {
    *("LlamaLayerNorm", "MistralLayerNormalization", "Phi3LayerNorm"),
    *("QwenLayerNorm", "Qwen3LayerNorm", "RMSNormalization", "T5LayerNorm"),
}


def _is_plain(layer: Any) -> bool:
    """Whether the layer does no more than multiply by its weights."""
    return (
        layer.quantization_mode is None
        and not getattr(layer, "lora_enabled", False)
        and layer.compute_dtype == layer.variable_dtype
    )


def dense(layer: Any) -> Layer:
    """A `Dense`, or an `EinsumDense` that acts as one."""
    expect(layer, "Dense", "EinsumDense")
    if not _is_plain(layer):
        shape = layer.get_build_config()["input_shape"]
        by_head = len(shape) == 4 and hasattr(layer, "equation")
        return Opaque(layer, tuple(shape[-1 - by_head :]))
    heads_first = getattr(layer, "equation", "") in ("btd,ndh->btnh", "bsd,kdh->bskh")
    linear = layer.activation is keras.activations.linear
    return Dense(
        layer.kernel, layer.bias, None if linear else layer.activation, heads_first
    )


def norm(layer: Any) -> Layer:
    """One that acts on the last axis."""
    expect(layer, "LayerNormalization", *_RMS_NORMS)
    require(np.ravel(getattr(layer, "axis", -1)).tolist() in ([-1], [2]))
    if type(layer).__name__ in _RMS_NORMS:
        (scale,) = layer.weights
        return Norm(scale, None, layer.epsilon, "gemma" in type(layer).__module__)
    if layer.center and layer.scale and not layer.rms_scaling:
        return Norm(layer.gamma, layer.beta, layer.epsilon)
    return Opaque(layer, (layer.get_build_config()["input_shape"][-1],))


def rotary(layer: Any, head_size: int) -> Rotary:
    expect(layer, "RotaryEmbedding", "LlamaRotaryEmbedding")
    require((layer.sequence_axis, layer.feature_axis) == (1, -1))
    settings = [x for x in vars(layer).items() if isinstance(x[1], int | float | str)]
    key = (
        type(layer),
        head_size,
        *(x for x in settings if x[0] not in ("name", "_path")),
    )
    if key not in _FREQUENCIES:  # Most layers of a model have the same.
        _FREQUENCIES[key] = ops.convert_to_numpy(layer._get_inverse_freq(head_size))
    frequencies = _FREQUENCIES[key]
    yarn = layer.rope_type == "yarn"
    amplitude = 1.0 + 0.1 * math.log(layer.scaling_factor) if yarn else 1.0
    return Rotary(tuple(frequencies.tolist()), amplitude)


def attention(layer: Any, prefix: str = "_", **options: Any) -> Attention:
    """A layer whose `EinsumDense`s are named as in Keras's `MultiHeadAttention`."""
    query, key, value, output = (
        getattr(layer, f"{prefix}{name}_dense")
        for name in ("query", "key", "value", "output")
    )
    heads, size = key.partial_output_shape[-2:]
    require(tuple(value.partial_output_shape[-2:]) == (heads, size))
    groups = query.partial_output_shape[-2] // heads
    products = dense(query), dense(key), dense(value), dense(output)
    return Attention(*products, heads, groups, size, **options)


def tokens(table: Any) -> Layer:
    expect(table, "Embedding", "ReversibleEmbedding")
    if table.quantization_mode is not None or table.lora_enabled:
        return Opaque(table, ())
    return Lookup(table.embeddings, table.compute_dtype)


def learned_positions(layer: Any) -> Layer:
    table = expect(layer, "PositionEmbedding").position_embeddings
    return Lookup(table, layer.compute_dtype, clips=True)


def head(table: Any, scale: float | None = None) -> Head:
    """A `ReversibleEmbedding`, in reverse."""
    expect(table, "ReversibleEmbedding")
    if not _is_plain(table) or table.reverse_dtype not in (None, table.compute_dtype):
        reverse = functools.partial(table, reverse=True)
        return Head(Opaque(reverse, (table.output_dim,)), scale)
    kernel = table.embeddings if table.tie_weights else table.reverse_embeddings
    product = Dense(kernel, transposed=table.tie_weights)
    return Head(product, scale, table.logit_soft_cap)


def decoder_only(
    backbone: Any, blocks: list[Block], last_norm: Any, **embedding: Any
) -> Transformer:
    """A model with a `token_embedding`. `embedding` has the rest of an `Embedding`."""
    require(len(blocks) == backbone.num_layers)
    table = backbone.token_embedding
    stack = Stack(Embedding(tokens(table), **embedding), tuple(blocks), norm(last_norm))
    return Transformer(stack, head(table), table.output_dim, table.compute_dtype)


def for_target(model: Transformer, target: Target) -> Transformer:
    """In a quantized file, the channels that the last norm amplifies stay in float.

    In GPT-2 a few are hundreds of times as large as the rest. Rounded to 8 bits on one
    scale with them, the rest would keep almost nothing.
    """
    last, own = getattr(model.decoder, "norm", None), model.head
    if not (
        target is Target.QUANTIZED
        and isinstance(last, Norm)
        and isinstance(own, Head)
        and isinstance(own.dense, Dense)
    ):
        return model
    gains = np.abs(last.scale.numpy().astype("float32") + last.adds_one)
    channels = np.argsort(-gains)[:_OUTLIERS]
    kernel = own.dense.kernel.numpy()
    kernel = kernel.T if own.dense.transposed else kernel
    large = channels[gains[channels] > 4 * np.median(gains)].tolist()
    own = own._replace(outliers=tuple(large), outlier_kernel=kernel[large])
    return model._replace(head=own)
