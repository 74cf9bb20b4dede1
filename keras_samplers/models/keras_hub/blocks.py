"""Describes the two kinds of transformer layer that several families share."""

import keras

from keras_samplers.models.keras_hub import describe, private
from keras_samplers.models.keras_hub.stock import require_class
from keras_samplers.models.transformer.block import AttentionSpec, Block, Residual
from keras_samplers.models.transformer.layers import FeedForward, Layer


def standard_block(layer: keras.Layer, class_name: str = "TransformerDecoder") -> Block:
    """Describes a layer of Vaswani et al. 2017, as GPT-2 and BART have them.

    Args:
        layer: The KerasHub layer.
        class_name: What it must be: `"TransformerDecoder"` or `"TransformerEncoder"`.
    """
    require_class(layer, class_name)
    sublayers = private.standard_sublayers(layer)

    def residual(branch: Layer, norm: keras.Layer) -> Residual:
        if layer.normalize_first:
            return Residual(branch, pre_norm=describe.norm(norm))
        return Residual(branch, sum_norm=describe.norm(norm))

    def attention_residual(attention: keras.Layer, norm: keras.Layer) -> Residual:
        require_class(attention, "CachedMultiHeadAttention", "MultiHeadAttention")
        return residual(describe.attention(private.projections(attention)), norm)

    cross_attention = None
    if sublayers.cross_attention is not None:
        cross_attention = attention_residual(
            sublayers.cross_attention, sublayers.cross_attention_norm
        )
    mlp = FeedForward(describe.dense(sublayers.up), describe.dense(sublayers.down))
    return Block(
        attention_residual(sublayers.attention, sublayers.attention_norm),
        residual(mlp, sublayers.feedforward_norm),
        cross_attention,
    )


def llama_block(
    layer: keras.Layer,
    *,
    sliding_window: int | None = None,
    query_norm: Layer | None = None,
    key_norm: Layer | None = None,
) -> Block:
    """Describes a Llama-like layer: norms first, RoPE and a gated MLP.

    The caller must check the classes of the layer and of its attention. The keyword
    arguments are those of `AttentionSpec` and `Attention`.
    """
    sublayers = private.llama_sublayers(layer)
    attention = describe.attention(
        private.projections(sublayers.attention),
        scale=private.score_scale(sublayers.attention),
        query_norm=query_norm,
        key_norm=key_norm,
    )
    rotary_embedding = sublayers.attention.rotary_embedding_layer
    mlp = describe.gated_feedforward(
        up=sublayers.up,
        down=sublayers.down,
        gate=sublayers.gate,
        activation=layer.activation,
    )
    return Block(
        Residual(attention, describe.norm(sublayers.attention_norm)),
        Residual(mlp, describe.norm(sublayers.feedforward_norm)),
        attention_spec=AttentionSpec(
            describe.rotary(rotary_embedding, attention.head_size), sliding_window
        ),
    )
