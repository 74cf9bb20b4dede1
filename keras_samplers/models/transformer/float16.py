"""Keeps a model's activations from outgrowing float16, whose largest value is 65504.

Models that were trained in bfloat16, such as T5 and Gemma 3, go far beyond it in their
residual stream and in the products that add to it. So we keep that stream in float32.
The weights, the KV cache and the products with the weights stay in float16.
"""

from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.transformer.block import Block, Residual
from keras_samplers.models.transformer.layers import (
    Dense,
    KerasLayer,
    Layer,
)
from keras_samplers.models.transformer.model import Stack, Transformer


class Cast(NamedTuple):
    """Casts the output of a layer. Without a layer, it casts its input."""

    layer: Layer | None
    dtype: str

    def __call__(self, *inputs: Tensor) -> Tensor:
        output = inputs[0] if self.layer is None else self.layer(*inputs)
        return backend.cast(output, self.dtype)


class Rescaled(NamedTuple):
    """A product in float16, whose input and float32 output may be of any size.

    It scales each token's input down to at most 1, and its output up again. So
    `product` must have no bias and no activation.
    """

    product: Layer

    def __call__(self, x: Tensor) -> Tensor:
        x = backend.cast(x, "float32")
        scale = ops.maximum(ops.max(ops.abs(x), axis=-1, keepdims=True), 1.0)
        return backend.cast(self.product(x / scale), "float32") * scale


def with_float32_residuals(transformer: Transformer) -> Transformer:
    """Returns a float16 model with a float32 residual stream, and any other as it is.

    A functional model of the user's own also stays as it is: its graph sets its dtypes.
    """
    if transformer.dtype != "float16" or not isinstance(transformer.decoder, Stack):
        return transformer
    return transformer._replace(
        decoder=_widen_stack(transformer.decoder),
        encoder=transformer.encoder and _widen_stack(transformer.encoder),
    )


def _widen_stack(stack: Stack) -> Stack:
    return stack._replace(
        embedding=Cast(stack.embedding, "float32"),
        blocks=tuple(_widen_block(block) for block in stack.blocks),
        norm=Cast(stack.norm, "float16"),
    )


def _widen_block(block: Block) -> Block:
    mlp = block.feedforward.branch
    mlp = mlp._replace(down=_widen_projection(mlp.down))
    cross_attention = block.cross_attention
    return block._replace(
        attention=_widen_attention(block.attention),
        feedforward=block.feedforward._replace(branch=mlp),
        cross_attention=cross_attention and _widen_attention(cross_attention),
    )


def _widen_attention(residual: Residual) -> Residual:
    attention = residual.branch
    output = _widen_projection(attention.output)
    return residual._replace(branch=attention._replace(output=output, wide_scores=True))


def _widen_projection(projection: Dense | KerasLayer) -> Layer:
    """Gives a float32 output to the last dense layer of a branch."""
    dense = projection.layer if isinstance(projection, KerasLayer) else projection
    return Rescaled(projection) if dense.bias is None else Cast(projection, "float32")
