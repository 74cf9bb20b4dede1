"""KerasHub's `TransformerEncoder` and `TransformerDecoder`: Vaswani et al. 2017."""

from typing import Any

from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.block import Block, Residual
from keras_samplers.models.transformer.layers import FeedForward
from keras_samplers.models.transformer.stock import expect


def standard_block(layer: Any, kind: str = "TransformerDecoder") -> Block:
    expect(layer, kind)

    def residual(branch: Any, norm: Any) -> Residual:
        place = "pre_norm" if layer.normalize_first else "sum_norm"
        return Residual(branch, **{place: describe.norm(norm)})

    def attention(name: str) -> Residual | None:
        if (own := getattr(layer, f"_{name}_attention_layer", None)) is None:
            return None
        expect(own, "CachedMultiHeadAttention", "MultiHeadAttention")
        norm = getattr(layer, f"_{name}_attention_layer_norm")
        return residual(describe.attention(own), norm)

    feedforward = FeedForward(
        describe.dense(layer._feedforward_intermediate_dense),
        describe.dense(layer._feedforward_output_dense),
    )
    return Block(
        expect(attention("self"), "Residual"),
        residual(feedforward, layer._feedforward_layer_norm),
        attention("cross"),
    )
