"""A copy of a decoder's kernels in the layout that XLA multiplies fastest on a CPU.

Keras holds a kernel as `[inputs, outputs]`. Unless there is a single row to multiply,
XLA rearranges such a kernel at every step, which takes about as long as the product.
A *packed* kernel is `[outputs, inputs]`, and is read where it lies.
"""

import dataclasses
import math
import threading
import weakref
from collections.abc import Callable, Hashable, MutableMapping

import keras
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.transformer.block import Block, Residual
from keras_samplers.models.transformer.layers import Dense, Head, Layer
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.process import memory

Kernels = tuple[Tensor, ...]
# Takes a layer and the number of its kernel's leading axes that are inputs.
_Replace = Callable[[Dense, int], Dense]

_MIN_BYTES = 2**24  # Smaller kernels gain less than it costs to pass and check them.
_MAX_BYTES = 2**32
_MAX_SHARE_OF_MEMORY = 1 / 8


@dataclasses.dataclass
class _Copy:
    """Packed kernels, in an object that can be referred to weakly."""

    kernels: Kernels


# By the ids of the variables and their checksum, so that generators share one copy.
_COPIES: MutableMapping[Hashable, _Copy] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


class KernelPacker:
    """Keeps a model's packed kernels, and packs them again when its weights change."""

    def __init__(self, transformer: Transformer) -> None:
        self._layers: list[tuple[Dense, int]] = []

        def collect(layer: Dense, input_axes: int) -> Dense:
            self._layers.append((layer, input_axes))
            return layer

        if transformer.dtype == "float32":
            _map_step_layers(collect, transformer)
        variables = [layer.kernel for layer, _ in self._layers]
        num_bytes = 4 * sum(math.prod(variable.shape) for variable in variables)
        max_bytes = min(memory.total_bytes() * _MAX_SHARE_OF_MEMORY, _MAX_BYTES)
        self._pays = _MIN_BYTES <= num_bytes <= max_bytes
        self._checksum = backend.checksum_function(variables)
        self._variable_ids = tuple(map(id, variables))
        self._copy: _Copy | None = None

    def kernels(self) -> Kernels | None:
        """Returns the packed kernels, or `None` if a copy is not worth its memory."""
        if not self._pays:
            return None
        key = self._variable_ids, self._checksum()
        with _LOCK:
            self._copy = _COPIES.get(key)  # This frees an outdated copy first.
            if self._copy is None:
                self._copy = _Copy(tuple(_pack(*layer) for layer in self._layers))
                _COPIES[key] = self._copy
            return self._copy.kernels


def with_packed(transformer: Transformer, kernels: Kernels) -> Transformer:
    """Returns `transformer` with the `kernels` that its `KernelPacker` gave."""
    remaining = iter(kernels)

    def replace(layer: Dense, input_axes: int) -> Dense:
        kernel = next(remaining)
        return layer._replace(kernel=kernel, heads_first=False, transposed=True)

    return _map_step_layers(replace, transformer)


def _pack(layer: Dense, input_axes: int) -> Tensor:
    kernel = backend.value_of(layer.kernel)
    if layer.heads_first:
        kernel = backend.swap_axes(kernel, 0, 1)
    input_size = math.prod(kernel.shape[:input_axes])
    return ops.transpose(ops.reshape(kernel, (input_size, -1)))


def _map_step_layers(replace: _Replace, transformer: Transformer) -> Transformer:
    """Applies `replace` to each layer of a decoding step that can be packed."""

    def map_fields(node: Layer, *names: str) -> Layer:
        for name in names:
            layer = getattr(node, name)
            if _can_be_packed(layer):
                # Only attention's last layer takes inputs that are split into heads.
                input_axes = len(layer.kernel.shape) - 1 if name == "output" else 1
                node = node._replace(**{name: replace(layer, input_axes)})
        return node

    def map_branch(residual: Residual, *names: str) -> Residual:
        return residual._replace(branch=map_fields(residual.branch, *names))

    def map_block(block: Block) -> Block:
        cross = block.cross_attention  # Its keys and values come from the prefill.
        return block._replace(
            attention=map_branch(block.attention, "query", "key", "value", "output"),
            cross_attention=cross and map_branch(cross, "query", "output"),
            feedforward=map_branch(block.feedforward, "up", "gate", "down"),
        )

    blocks = tuple(map(map_block, transformer.decoder.blocks))
    head = transformer.head
    return transformer._replace(
        decoder=transformer.decoder._replace(blocks=blocks),
        head=map_fields(head, "dense") if isinstance(head, Head) else head,
    )


def _can_be_packed(layer: Layer) -> bool:
    if not isinstance(layer, Dense) or layer.transposed:
        return False
    return isinstance(layer.kernel, keras.Variable) and layer.kernel.dtype == "float32"
