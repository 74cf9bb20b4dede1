"""GPT-2, from Radford et al. 2019."""

from typing import Any, ClassVar

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.layers import (
    ATTENTION_LAYERS,
    Decoder,
    Target,
    layer_norm,
)


class Gpt2(Decoder):
    task = "GPT2CausalLM"
    backbone_layers: ClassVar = {
        "token_embedding": "ReversibleEmbedding",
        "position_embedding": "PositionEmbedding",
        "embeddings_add": "Add",
        "embeddings_dropout": "Dropout",
        "layer_norm": "LayerNormalization",
    }
    block = "TransformerDecoder"
    block_layers = ATTENTION_LAYERS | {
        "_self_attention_layer": "CachedMultiHeadAttention",
        "_self_attention_layer_norm": "LayerNormalization",
        "_self_attention_dropout": "Dropout",
        "_feedforward_layer_norm": "LayerNormalization",
        "_feedforward_intermediate_dense": "Dense",
        "_feedforward_output_dense": "Dense",
        "_feedforward_dropout": "Dropout",
    }

    def __init__(self, backbone: Any, target: Target) -> None:
        super().__init__(backbone, target)
        self.heads = backbone.num_heads
        self.head_size = backbone.hidden_dim // backbone.num_heads

    def covers(self, block: Any) -> bool:
        return (
            block.normalize_first
            and block._cross_attention_layer is None
            and self._has_our_heads(block._self_attention_layer)
        )

    def hidden(
        self, tokens: Tensor, position_ids: Tensor, attention: Attention
    ) -> Tensor:
        backbone = self.backbone
        x = self._embed(tokens)
        x = x + ops.cast(self._position(position_ids), x.dtype)
        for block in backbone.transformer_layers:
            layer = block._self_attention_layer
            mixed = attention(
                *self._project(layer, layer_norm(block._self_attention_layer_norm, x))
            )
            x = x + self._dense(layer._output_dense, mixed)
            inner = self._dense(
                block._feedforward_intermediate_dense,
                layer_norm(block._feedforward_layer_norm, x),
            )
            x = x + self._dense(block._feedforward_output_dense, inner)
        return layer_norm(backbone.layer_norm, x)

    def _position(self, position_ids: Tensor) -> Tensor:
        table = ops.convert_to_tensor(
            self.backbone.position_embedding.position_embeddings
        )
        # A row that has ended rides along with the others, maybe past the context.
        position_ids = ops.minimum(position_ids, table.shape[0] - 1)
        if self._target is Target.LIVE:
            return backend.gather(table, position_ids)
        # As integers, the converter cannot round these to 8 bits with one scale.
        return backend.float_from_bits(
            backend.gather(backend.bits_of(table), position_ids)
        )
