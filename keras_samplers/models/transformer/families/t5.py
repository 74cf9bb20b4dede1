"""T5, from Raffel et al. 2020, and Flan-T5."""

from typing import Any

import numpy as np
from keras import ops

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.block import Block, Residual
from keras_samplers.models.transformer.layers import Embedding, FeedForward, Lookup
from keras_samplers.models.transformer.model import Stack, Transformer
from keras_samplers.models.transformer.positions import RelativeBias
from keras_samplers.models.transformer.stock import expect, require


def _attention(layer: Any, name: str) -> Residual:
    own = expect(getattr(layer, name), "T5MultiHeadAttention")
    query, key, value, output = (
        describe.dense(getattr(own, f"{part}_projector"))
        for part in ("query", "key", "value", "output")
    )
    attention = Attention(
        query, key, value, output, own.num_heads, 1, own.key_value_dim, scale=1.0
    )
    return Residual(attention, describe.norm(getattr(layer, f"{name}_layer_norm")))


def _block(layer: Any) -> Block:
    expect(layer, "T5TransformerLayer")
    first, down = map(describe.dense, (layer.input_projector, layer.output_projector))
    feedforward = FeedForward(first, down)
    if layer.use_gated_activation:  # The first has the activation, so it is the gate.
        feedforward = FeedForward(describe.dense(layer.gate_projector), down, first)
    return Block(
        _attention(layer, "self_attention"),
        Residual(feedforward, describe.norm(layer.layer_norm)),
        _attention(layer, "cross_attention") if layer.is_decoder else None,
    )


def _relative_bias(attention: Any) -> RelativeBias:
    """That of the first layer, which all layers use."""
    reach = attention.relative_attention_max_distance
    buckets = attention._relative_position_bucket(
        ops.convert_to_tensor(np.arange(reach, -reach - 1, -1, dtype="int32")),
        not attention.is_decoder,
        attention.relative_attention_buckets,
        reach,
    )
    table = Lookup(attention.relative_attention_bias, "float32")
    return RelativeBias(table, ops.convert_to_numpy(buckets).astype("int32"))


def t5(backbone: Any) -> Transformer:
    table = backbone.token_embedding

    def stack(side: str) -> Stack:
        layers = getattr(backbone, f"{side}_transformer_layers")
        require(len(layers) == backbone.num_layers)
        return Stack(
            Embedding(describe.tokens(table)),
            tuple(map(_block, layers)),
            describe.norm(getattr(backbone, f"{side}_layer_norm")),
            _relative_bias(layers[0].self_attention),
        )

    scale = backbone.hidden_dim**-0.5 if backbone.tie_embedding_weights else None
    return Transformer(
        stack("decoder"),
        describe.head(table, scale),
        table.output_dim,
        table.compute_dtype,
        stack("encoder"),
    )
