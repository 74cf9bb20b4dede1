"""What the families of the fast path share: dense layers, norms and the head."""

import abc
import enum
import math
from typing import Any, ClassVar

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.models.transformer.attention import Attention

_OUTLIERS = 8
ATTENTION_LAYERS = {
    "_self_attention_layer._query_dense": "EinsumDense",
    "_self_attention_layer._key_dense": "EinsumDense",
    "_self_attention_layer._value_dense": "EinsumDense",
    "_self_attention_layer._output_dense": "EinsumDense",
    "_self_attention_layer._softmax": "Softmax",
    "_self_attention_layer._dropout_layer": "Dropout",
}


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
    """The forward pass of one family of KerasHub's backbones, on their own weights.

    It serves only a model that is made of just the layers that it names.
    """

    task: ClassVar[str]
    """The class in `keras_hub.models`."""
    backbone_layers: ClassVar[dict[str, str]]
    """The name of each layer's class, by its attribute of the backbone."""
    block: ClassVar[str]
    """The name of the class of `backbone.transformer_layers`."""
    block_layers: ClassVar[dict[str, str]]
    """As `backbone_layers`, for each of those."""
    heads: int  # Of keys and values.
    head_size: int

    def __init__(self, backbone: Any, target: Target) -> None:
        self.backbone = backbone
        self._target = target
        self._product = backend.dense if target is Target.LIVE else backend.matmul
        self._outliers = _outliers(backbone) if target is Target.INT8_FILE else {}

    @abc.abstractmethod
    def covers(self, block: Any) -> bool:
        """Whether `hidden` computes what `block` does, given its options."""

    def _has_our_heads(self, attention: Any) -> bool:
        shape = tuple(attention._key_dense.partial_output_shape[-2:])
        return shape == (self.heads, self.head_size)

    @abc.abstractmethod
    def hidden(
        self, tokens: Tensor, position_ids: Tensor, attention: Attention
    ) -> Tensor:
        """`[rows, count, hidden size]`, the last hidden states of `tokens`."""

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


def layer_norm(layer: Any, x: Tensor) -> Tensor:
    """A `LayerNormalization`, in half its ops."""
    usual = layer.center and layer.scale and not layer.rms_scaling
    if not usual or {layer.compute_dtype, layer.variable_dtype} != {"float32"}:
        return layer(x)
    x = x - ops.mean(x, axis=-1, keepdims=True)
    x = x * ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + layer.epsilon)
    return x * ops.convert_to_tensor(layer.gamma) + ops.convert_to_tensor(layer.beta)
