"""GPT-2 and Llama, run through their own KerasHub layers around our attention."""

import abc
import enum
import math
from typing import Any

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.models.attention import Attention

_OUTLIERS = 8


class Target(enum.Enum):
    """What a model's pass is written for."""

    LIVE = enum.auto()
    FILE = enum.auto()
    INT8_FILE = enum.auto()


def _is_plain(layer: Any) -> bool:
    """Whether the layer does no more than multiply by its weights."""
    return (
        layer.quantization_mode is None
        and not getattr(layer, "lora_enabled", False)
        and layer.compute_dtype == layer.variable_dtype
    )


def _outliers(backbone: Any) -> dict[int, np.ndarray]:
    """The channels that the last norm amplifies most, with their weights in the head.

    In GPT-2 a few are hundreds of times as large as the rest. Rounded to 8 bits on one
    scale with them, the rest would keep almost nothing, so they stay in float.
    """
    table = backbone.token_embedding
    if not _is_plain(table) or table.logit_soft_cap is not None:
        return {}
    gains = np.abs(backbone.layer_norm.weights[0].numpy())
    channels = np.argsort(-gains)[:_OUTLIERS]
    channels = channels[gains[channels] > 4 * np.median(gains)]
    weights = table(ops.one_hot(channels, len(gains)), reverse=True)
    return dict(zip(channels.tolist(), ops.convert_to_numpy(weights), strict=True))


class Decoder(abc.ABC):
    """A backbone's pass."""

    heads: int  # Of keys and values.
    head_size: int

    def __init__(self, backbone: Any, target: Target) -> None:
        self.backbone = backbone
        self._target = target
        self._product = backend.dense if target is Target.LIVE else backend.matmul
        self._outliers = _outliers(backbone) if target is Target.INT8_FILE else {}

    @abc.abstractmethod
    def hidden(self, tokens: Tensor, places: Tensor, attention: Attention) -> Tensor:
        """`[rows, count, width]`, for `tokens` at `places` in their sequences."""

    def logits(self, hidden: Tensor) -> Tensor:
        if not self._outliers:
            return self._head(hidden)
        rest = ~np.isin(np.arange(hidden.shape[-1]), list(self._outliers))
        logits = self._head(ops.where(rest, hidden, 0))
        for channel, weights in self._outliers.items():
            # One by one, since the converter would quantize a matrix of them.
            logits += ops.multiply(hidden[..., channel : channel + 1], weights)
        return logits

    def _head(self, hidden: Tensor) -> Tensor:
        table = self.backbone.token_embedding
        if not (
            _is_plain(table) and table.tie_weights and table.logit_soft_cap is None
        ):
            return table(hidden, reverse=True)
        flat = ops.reshape(hidden, (-1, hidden.shape[-1]))
        logits = self._product(
            flat, ops.convert_to_tensor(table.embeddings), transposed=True
        )
        return ops.reshape(logits, (-1, hidden.shape[1], table.input_dim))

    def _embed(self, tokens: Tensor) -> Tensor:
        table = self.backbone.token_embedding
        if not _is_plain(table):
            return table(tokens)
        return backend.gather(ops.convert_to_tensor(table.embeddings), tokens)

    def _dense(self, layer: Any, x: Tensor) -> Tensor:
        """A `Dense` or `EinsumDense` on `[rows, count, ...]`, as one product."""
        if not _is_plain(layer):
            return layer(x)
        inputs = math.prod(x.shape[2:])
        kernel = ops.convert_to_tensor(layer.kernel)
        y = self._product(
            ops.reshape(x, (-1, inputs)), ops.reshape(kernel, (inputs, -1))
        )
        if layer.bias is not None:
            y = y + ops.reshape(layer.bias, (-1,))
        y = y if layer.activation is None else layer.activation(y)
        return ops.reshape(y, (-1, x.shape[1], *kernel.shape[len(x.shape) - 2 :]))

    def _project(self, layer: Any, x: Tensor) -> list[Tensor]:
        parts = layer._query_dense, layer._key_dense, layer._value_dense
        return [self._dense(part, x) for part in parts]


class Gpt2(Decoder):
    def __init__(self, backbone: Any, target: Target) -> None:
        super().__init__(backbone, target)
        self.heads = backbone.num_heads
        self.head_size = backbone.hidden_dim // backbone.num_heads

    def hidden(self, tokens: Tensor, places: Tensor, attention: Attention) -> Tensor:
        backbone = self.backbone
        x = self._embed(tokens)
        x = x + ops.cast(self._position(places), x.dtype)
        for block in backbone.transformer_layers:
            layer = block._self_attention_layer
            mixed = attention(
                *self._project(layer, _normalize(block._self_attention_layer_norm, x))
            )
            x = x + self._dense(layer._output_dense, mixed)
            inner = self._dense(
                block._feedforward_intermediate_dense,
                _normalize(block._feedforward_layer_norm, x),
            )
            x = x + self._dense(block._feedforward_output_dense, inner)
        return _normalize(backbone.layer_norm, x)

    def _position(self, places: Tensor) -> Tensor:
        table = ops.convert_to_tensor(
            self.backbone.position_embedding.position_embeddings
        )
        # A row that has ended rides along with the others, maybe past the context.
        places = ops.minimum(places, table.shape[0] - 1)
        if self._target is Target.LIVE:
            return backend.gather(table, places)
        # As integers, the converter cannot round these to 8 bits with one scale.
        return backend.float_from_bits(backend.gather(backend.bits_of(table), places))


def _normalize(layer: Any, x: Tensor) -> Tensor:
    """A `LayerNormalization`, in half its ops."""
    if layer.compute_dtype != "float32" or layer.variable_dtype != "float32":
        return layer(x)
    x = x - ops.mean(x, axis=-1, keepdims=True)
    x = x * ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + layer.epsilon)
    return x * ops.convert_to_tensor(layer.gamma) + ops.convert_to_tensor(layer.beta)


class Llama(Decoder):
    def __init__(self, backbone: Any, target: Target) -> None:
        super().__init__(backbone, target)
        self.heads = backbone.num_key_value_heads
        self.head_size = backbone.hidden_dim // backbone.num_query_heads

    def hidden(self, tokens: Tensor, places: Tensor, attention: Attention) -> Tensor:
        blocks, x = self.backbone.transformer_layers, self._embed(tokens)
        rotary = blocks[0]._self_attention_layer.rotary_embedding_layer
        # Rotation is linear, so all layers can share its effect on two probes.
        half = self.head_size // 2
        first = backend.constant((np.arange(self.head_size) < half).astype("float32"))
        probes = ops.cast(
            ops.zeros_like(x[..., :1, None], dtype="float32") + first, x.dtype
        )
        cos, sin = ops.split(rotary(probes, positions=places), 2, axis=-1)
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
