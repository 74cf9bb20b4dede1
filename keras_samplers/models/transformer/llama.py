"""Llama, from Touvron et al. 2023, and its relatives such as SmolLM2."""

import math
from typing import Any, ClassVar

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.layers import ATTENTION_LAYERS, Decoder, Target


class Llama(Decoder):
    task = "LlamaCausalLM"
    backbone_layers: ClassVar = {
        "token_embedding": "ReversibleEmbedding",
        "layer_norm": "LlamaLayerNorm",
    }
    block = "LlamaTransformerDecoder"
    block_layers = ATTENTION_LAYERS | {
        "_self_attention_layer": "LlamaAttention",
        "_self_attention_layer.rotary_embedding_layer": "LlamaRotaryEmbedding",
        "_self_attention_layernorm": "LlamaLayerNorm",
        "_self_attention_dropout": "Dropout",
        "_feedforward_layernorm": "LlamaLayerNorm",
        "_feedforward_gate_dense": "Dense",
        "_feedforward_intermediate_dense": "Dense",
        "_feedforward_output_dense": "Dense",
    }

    def __init__(self, backbone: Any, target: Target) -> None:
        super().__init__(backbone, target)
        self.heads = backbone.num_key_value_heads
        self.head_size = backbone.hidden_dim // backbone.num_query_heads

    def covers(self, block: Any) -> bool:
        layer = block._self_attention_layer
        return (
            callable(block.activation)
            and self._has_our_heads(layer)
            and math.isclose(layer._inv_norm_factor, self.head_size**-0.5)
            and _rotation(block) == _rotation(self.backbone.transformer_layers[0])
        )

    def hidden(
        self, tokens: Tensor, position_ids: Tensor, attention: Attention
    ) -> Tensor:
        blocks, x = self.backbone.transformer_layers, self._embed(tokens)
        rotary = blocks[0]._self_attention_layer.rotary_embedding_layer
        # Rotation is linear, so all layers can share its effect on two probes.
        half = self.head_size // 2
        first = backend.constant((np.arange(self.head_size) < half).astype("float32"))
        probes = ops.cast(
            ops.zeros_like(x[..., :1, None], dtype="float32") + first, x.dtype
        )
        cos, sin = ops.split(rotary(probes, positions=position_ids), 2, axis=-1)
        cos, sin = ops.concatenate([cos, cos], -1), ops.concatenate([-sin, sin], -1)

        def rotate(y: Tensor) -> Tensor:
            return y * cos + ops.concatenate([y[..., half:], y[..., :half]], -1) * sin

        for block in blocks:
            layer = block._self_attention_layer
            query, key, value = self._project(layer, block._self_attention_layernorm(x))
            x = x + self._dense(
                layer._output_dense, attention(rotate(query), rotate(key), value)
            )
            y = block._feedforward_layernorm(x)
            gate = ops.cast(self._dense(block._feedforward_gate_dense, y), "float32")
            inner = self._dense(block._feedforward_intermediate_dense, y)
            inner = inner * ops.cast(block.activation(gate), inner.dtype)
            x = x + self._dense(block._feedforward_output_dense, inner)
        return self.backbone.layer_norm(x)


def _rotation(block: Any) -> dict[str, Any]:
    config = block._self_attention_layer.rotary_embedding_layer.get_config()
    return config | {"name": None}
