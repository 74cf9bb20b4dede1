"""The layers that act on each token alone. They take and give `[N, features]`."""

import enum
import math
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree

Layer = Any  # A function of tensors. To mypy, no named tuple is callable.


class Target(enum.Enum):
    """What a model's pass is written for."""

    LIVE = enum.auto()
    SAVED_MODEL = enum.auto()
    LITERT = enum.auto()
    QUANTIZED = enum.auto()  # A LiteRT file too.

    @property
    def has_stand_ins(self) -> bool:
        """Whether its float32 matrices are left out, to be filled in afterwards."""
        return self in (Target.LITERT, Target.QUANTIZED)


def read(node: Tree, target: Target) -> Tree:
    """A description with tensors for its variables, and its `target` fields set."""
    if isinstance(node, keras.Variable):
        if target.has_stand_ins and len(node.shape) > 1 and node.dtype == "float32":
            return backend.stand_in(node)
        return backend.value_of(node)
    if not isinstance(node, tuple):
        return node
    children = [read(child, target) for child in node]
    if not hasattr(node, "_make"):
        return tuple(children)
    made = node._make(children)
    return made._replace(target=target) if hasattr(made, "target") else made


def optional(layer: Layer | None, x: Tensor) -> Tensor:
    return x if layer is None else layer(x)


class Opaque(NamedTuple):
    """A Keras layer that is called as it is, such as a quantized one."""

    layer: Layer
    features: tuple[int, ...]  # The shape in which it takes one token.

    def __call__(self, x: Tensor) -> Tensor:
        y = self.layer(backend.reshape(x, (-1, 1, *self.features)))
        return backend.reshape(y, (-1, math.prod(y.shape[2:])))


class Dense(NamedTuple):
    """One product. The kernel's axes may be split by head."""

    kernel: Tensor
    bias: Tensor | None = None
    activation: Layer | None = None
    heads_first: bool = False  # Whether the kernel is `[heads, inputs, head size]`.
    transposed: bool = False  # Or `[outputs, inputs]`.
    target: Target = Target.LIVE

    def __call__(self, x: Tensor) -> Tensor:
        y = self._product(backend.cast(x, self.kernel.dtype))
        if self.bias is not None:
            y = y + backend.reshape(self.bias, (-1,))
        return optional(self.activation, y)

    def _product(self, x: Tensor) -> Tensor:
        kernel, live = self.kernel, self.target is Target.LIVE
        if self.heads_first and (heads := kernel.shape[0]) > 1:
            if live:  # A file stores the kernel transposed; here that would copy it.
                by_head = backend.swap_axes(backend.matmul(x[None], kernel), 0, 1)
                return backend.reshape(by_head, (-1, heads * kernel.shape[2]))
            kernel = backend.swap_axes(kernel, 0, 1)
        if len(kernel.shape) > 2:
            kernel = backend.reshape(
                kernel, (-1, math.prod(kernel.shape) // x.shape[1])
            )
        if self.target.has_stand_ins and kernel.dtype == "float32":
            rows = kernel if self.transposed else backend.swap_axes(kernel, 0, 1)
            return backend.matmul(x, backend.opaque(rows), transposed=True)
        return (backend.dense if live else backend.matmul)(x, kernel, self.transposed)


class Norm(NamedTuple):
    """Layer normalization if it has a `bias`, and otherwise RMS normalization."""

    scale: Tensor
    bias: Tensor | None
    epsilon: float
    adds_one: bool = False  # To the scale, as in Gemma.

    def __call__(self, x: Tensor) -> Tensor:
        scale = backend.cast(self.scale, "float32")
        bias = None if self.bias is None else backend.cast(self.bias, "float32")
        y = backend.normalize(
            backend.cast(x, "float32"),
            scale + 1.0 if self.adds_one else scale,
            bias,
            self.epsilon,
        )
        return backend.cast(y, x.dtype)


class FeedForward(NamedTuple):
    """`down(up(x))`, or if it is gated, `down(activation(gate(x)) * up(x))`."""

    up: Layer
    down: Layer
    gate: Layer | None = None
    activation: Layer | None = None

    def __call__(self, x: Tensor) -> Tensor:
        inner = self.up(x)
        if self.gate is not None:
            gate = optional(self.activation, backend.cast(self.gate(x), "float32"))
            inner = inner * backend.cast(gate, inner.dtype)
        return self.down(inner)


class Lookup(NamedTuple):
    """The rows of a table."""

    table: Tensor
    dtype: str
    clips: bool = False  # Whether an index beyond it takes the last.

    def __call__(self, indices: Tensor) -> Tensor:
        if self.clips:  # A row that has ended rides along, maybe past the context.
            indices = ops.minimum(indices, self.table.shape[0] - 1)
        return backend.cast(backend.gather(self.table, indices), self.dtype)


class Embedding(NamedTuple):
    """From token ids and position ids, both `[N]`."""

    tokens: Layer
    positions: Layer | None = None
    scale: float | None = None
    norm: Layer | None = None

    def __call__(self, token_ids: Tensor, position_ids: Tensor) -> Tensor:
        x = self.tokens(token_ids)
        if self.scale is not None:
            x = x * self.scale
        if self.positions is not None:
            x = x + backend.cast(self.positions(position_ids), x.dtype)
        return optional(self.norm, x)


def soft_capped(x: Tensor, cap: float | None) -> Tensor:
    return x if cap is None else ops.tanh(x / cap) * cap


class Head(NamedTuple):
    """From the last hidden states to logits.

    Attributes:
        outliers: For a quantized file, channels that stay in float,
        outlier_kernel: and their weights, `[channels, V]`.
    """

    dense: Layer
    scale: float | None = None
    soft_cap: float | None = None
    outliers: tuple[int, ...] = ()
    outlier_kernel: Any = None

    def __call__(self, x: Tensor) -> Tensor:
        x = x if self.scale is None else x * self.scale
        if not self.outliers:
            return soft_capped(self.dense(x), self.soft_cap)
        rest = [channel not in self.outliers for channel in range(x.shape[1])]
        apart = backend.gather(x, self.outliers, axis=1)
        logits = self.dense(ops.where(rest, x, 0)) + apart @ self.outlier_kernel
        return soft_capped(logits, self.soft_cap)
