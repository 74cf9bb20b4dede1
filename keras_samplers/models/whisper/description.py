"""Describes a `Whisper` as a `Transformer`, which the fast path can run."""

import keras

from keras_samplers.models.keras_hub import blocks, describe, stock
from keras_samplers.models.transformer.float16 import Cast
from keras_samplers.models.transformer.layers import Dense, Embedding, Layer
from keras_samplers.models.transformer.model import Stack, Transformer
from keras_samplers.models.whisper.front_end import Convolution, FrontEnd
from keras_samplers.models.whisper.log_mel import LogMel
from keras_samplers.models.whisper.model import Whisper
from keras_samplers.models.whisper.stacks import layers_of


def describe_model(model: Whisper) -> Transformer:
    """Describes the model for the fast path, or raises `Unsupported`."""
    table = model.token_embedding
    dtype = table.compute_dtype
    convolutions = tuple(
        Convolution(Dense(layer.kernel, layer.bias, layer.activation), *layer.strides)
        for layer in layers_of(model.encoder, "Conv1D")
    )
    tokens = describe.token_embedding(table)
    return Transformer(
        decoder=_describe_stack(model.model, "TransformerDecoder", tokens),
        head=describe.head(table),
        hidden_size=table.output_dim,
        dtype=dtype,
        encoder=_describe_stack(model.encoder, "TransformerEncoder", Cast(None, dtype)),
        front_end=FrontEnd(model.spec.num_mel_bins, convolutions),
    )


def _describe_stack(stack: keras.Model, class_name: str, tokens: Layer) -> Stack:
    for layer in stack.layers:
        if not isinstance(layer, LogMel):
            stock.require_stock(layer)
    positions = describe.position_embedding(stack.get_layer("position_embedding"))
    layers = layers_of(stack, class_name)
    return Stack(
        Embedding(tokens, positions),
        tuple(blocks.standard_block(layer, class_name) for layer in layers),
        describe.norm(stack.get_layer("norm")),
    )
