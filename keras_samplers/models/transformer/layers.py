"""The layers that act on each token alone. They take and return `[N, features]`."""

import enum
import math
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree

# A function of tensors. mypy does not accept a named tuple as a `Callable`.
Layer: TypeAlias = Any


class Deployment(enum.Enum):
    """Where a model's forward pass will run, which decides the ops that it uses."""

    LIVE = enum.auto()  # In this process.
    SAVED_MODEL = enum.auto()
    LITERT = enum.auto()
    QUANTIZED = enum.auto()  # In a LiteRT file with quantized weights.

    @property
    def has_stand_ins(self) -> bool:
        """Whether float32 matrices are traced as placeholders, and filled in later."""
        return self in (Deployment.LITERT, Deployment.QUANTIZED)


def read_variables(node: Tree, deployment: Deployment) -> Tree:
    """Returns a copy of a description with a tensor in place of each variable.

    It also sets the field `deployment` in each node that has one.
    """
    if isinstance(node, keras.Variable):
        if deployment.has_stand_ins and len(node.shape) > 1 and node.dtype == "float32":
            return backend.stand_in(node)
        return backend.value_of(node)
    if not isinstance(node, tuple):
        return node
    children = [read_variables(child, deployment) for child in node]
    if not hasattr(node, "_make"):  # A plain tuple, not a named one.
        return tuple(children)
    copy = node._make(children)
    return copy._replace(deployment=deployment) if hasattr(copy, "deployment") else copy


def apply_optional(layer: Layer | None, x: Tensor) -> Tensor:
    """Returns `layer(x)`, or `x` if there is no layer."""
    return x if layer is None else layer(x)


def apply_soft_cap(x: Tensor, cap: float | None) -> Tensor:
    """Squashes `x` into `(-cap, cap)` with tanh, if there is a cap."""
    return x if cap is None else ops.tanh(x / cap) * cap


class KerasLayer(NamedTuple):
    """A Keras layer that we call instead of reimplementing, such as a quantized one.

    Attributes:
        layer: Takes `[batch, length, *token_shape]`.
        token_shape: The shape of one token's input. It is `()` for an embedding.
    """

    layer: Layer
    token_shape: tuple[int, ...]

    def __call__(self, x: Tensor) -> Tensor:
        output = self.layer(backend.reshape(x, (-1, 1, *self.token_shape)))
        return backend.reshape(output, (-1, math.prod(output.shape[2:])))


class Dense(NamedTuple):
    """A matrix product, with an optional bias and activation.

    Attributes:
        kernel: `[inputs, outputs]`. Either axis may be split into `[heads, D]`.
        heads_first: Whether the kernel is `[heads, inputs, D]` instead.
        transposed: Whether the kernel is `[outputs, inputs]` instead.
        deployment: Set by `read_variables`.
    """

    kernel: Tensor
    bias: Tensor | None = None
    activation: Layer | None = None
    heads_first: bool = False
    transposed: bool = False
    deployment: Deployment = Deployment.LIVE

    def __call__(self, x: Tensor) -> Tensor:
        output = self._multiply(backend.cast(x, self.kernel.dtype))
        if self.bias is not None:
            output = output + backend.reshape(self.bias, (-1,))
        return apply_optional(self.activation, output)

    def _multiply(self, x: Tensor) -> Tensor:
        kernel = self.kernel
        is_live = self.deployment is Deployment.LIVE
        if self.heads_first and kernel.shape[0] > 1:
            # An exported file stores the kernel with its axes already swapped. A live
            # model would copy the kernel at each step, so it swaps the output's axes.
            if is_live:
                by_head = backend.swap_axes(backend.matmul(x[None], kernel), 0, 1)
                return backend.reshape(by_head, (-1, kernel.shape[0] * kernel.shape[2]))
            kernel = backend.swap_axes(kernel, 0, 1)
        if len(kernel.shape) > 2:
            output_size = math.prod(kernel.shape) // x.shape[1]
            kernel = backend.reshape(kernel, (-1, output_size))
        if self.deployment.has_stand_ins and kernel.dtype == "float32":
            by_output = kernel if self.transposed else backend.swap_axes(kernel, 0, 1)
            return backend.matmul(
                x, backend.prevent_folding(by_output), transposed=True
            )
        multiply = backend.dense if is_live else backend.matmul
        return multiply(x, kernel, self.transposed)


class Norm(NamedTuple):
    """Layer normalization if it has a `bias`, and otherwise RMS normalization.

    Attributes:
        adds_one: Whether it multiplies by `1 + scale`, as in Gemma.
    """

    scale: Tensor
    bias: Tensor | None
    epsilon: float
    adds_one: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        scale = backend.cast(self.scale, "float32")
        bias = None if self.bias is None else backend.cast(self.bias, "float32")
        normalized = backend.normalize(
            backend.cast(x, "float32"),
            scale + 1.0 if self.adds_one else scale,
            bias,
            self.epsilon,
        )
        return backend.cast(normalized, x.dtype)


class FeedForward(NamedTuple):
    """The MLP: `down(up(x))`, or with a gate, `down(activation(gate(x)) * up(x))`.

    `activation` applies only to the gate. Without a gate, `up` must include its own.
    """

    up: Layer
    down: Layer
    gate: Layer | None = None
    activation: Layer | None = None

    def __call__(self, x: Tensor) -> Tensor:
        intermediate = self.up(x)
        if self.gate is not None:
            gate = backend.cast(self.gate(x), "float32")
            gate = apply_optional(self.activation, gate)
            intermediate = backend.cast(intermediate, "float32") * gate
        return self.down(intermediate)


class Lookup(NamedTuple):
    """Looks up rows of a table, and casts them to `dtype`.

    Attributes:
        clips: Whether an index beyond the table gets its last row. Position tables
            need this: a finished row stays in the batch, and may pass the context.
    """

    table: Tensor
    dtype: str
    clips: bool = False

    def __call__(self, indices: Tensor) -> Tensor:
        if self.clips:
            indices = ops.minimum(indices, self.table.shape[0] - 1)
        return backend.cast(backend.gather(self.table, indices), self.dtype)


class Embedding(NamedTuple):
    """`norm(tokens(token_ids) * scale + positions(position_ids))`, for ids `[N]`."""

    tokens: Layer
    positions: Layer | None = None
    scale: float | None = None
    norm: Layer | None = None

    def __call__(self, token_ids: Tensor, position_ids: Tensor) -> Tensor:
        hidden = self.tokens(token_ids)
        if self.scale is not None:
            hidden = hidden * self.scale
        if self.positions is not None:
            hidden = hidden + backend.cast(self.positions(position_ids), hidden.dtype)
        return apply_optional(self.norm, hidden)


class Head(NamedTuple):
    """The language modelling head, which turns the last hidden states into logits.

    Attributes:
        scale: Multiplies the hidden states first, as in T5.
        soft_cap: Bounds the logits, as in Gemma 2.
        outlier_channels: The hidden channels that stay in float in a quantized file.
        outlier_kernel: The weights of those channels, `[channels, vocabulary]`.
    """

    dense: Layer
    scale: float | None = None
    soft_cap: float | None = None
    outlier_channels: tuple[int, ...] = ()
    outlier_kernel: np.ndarray | None = None

    def __call__(self, hidden: Tensor) -> Tensor:
        if self.scale is not None:
            hidden = hidden * self.scale
        if not self.outlier_channels:
            return apply_soft_cap(self.dense(hidden), self.soft_cap)
        is_ordinary = [i not in self.outlier_channels for i in range(hidden.shape[1])]
        outliers = backend.gather(hidden, self.outlier_channels, axis=1)
        logits = self.dense(ops.where(is_ordinary, hidden, 0))
        return apply_soft_cap(logits + outliers @ self.outlier_kernel, self.soft_cap)
