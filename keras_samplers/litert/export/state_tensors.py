"""The loop's state, as the tensors `state_000`, `state_001` and so on of a file."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf
from keras import ops

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.search.base import DecodeState
from keras_samplers.litert.export.inputs import Tensors
from keras_samplers.litert.runtime.manifest import STATE_PREFIX


class FileState(NamedTuple):
    """All that one call of a file hands to the next."""

    inputs: Tensors
    loop: DecodeState

    def tensors(self) -> Tensors:
        """The leaves, by their names in the file."""
        leaves = enumerate(tf.nest.flatten(self))
        return {_name(i): leaf for i, leaf in leaves if leaf is not None}


@dataclasses.dataclass(frozen=True)
class StateStructure:
    """Rebuilds a `FileState` from its tensors.

    Attributes:
        example: The state with which `prefill` was traced.
        time_axes: As in `StateLayout`.
    """

    example: FileState
    time_axes: dict[str, int]

    def specs(self, prefill_outputs: Tensors) -> dict[str, tf.TensorSpec]:
        """The state as inputs of a signature, which takes a cache of any length."""
        specs = {}
        for name in self.example.tensors():
            output = prefill_outputs[name]
            shape = list(output.shape)
            if name in self.time_axes:
                shape[self.time_axes[name]] = None
            specs[name] = tf.TensorSpec(shape, output.dtype, name)
        return specs

    def restore(self, tensors: Tensors) -> FileState:
        # The cast restores the booleans that a file for the web passes as int32.
        leaves = [
            None if leaf is None else ops.cast(tensors[_name(i)], leaf.dtype)
            for i, leaf in enumerate(tf.nest.flatten(self.example))
        ]
        return tf.nest.pack_sequence_as(self.example, leaves)

    def names(self) -> FileState:
        """The state with each leaf's name in the place of the leaf."""
        num_leaves = len(tf.nest.flatten(self.example))
        return tf.nest.pack_sequence_as(self.example, [*map(_name, range(num_leaves))])

    def cache_length(self, tensors: Tensors) -> Tensor | None:
        """The length to which the caller has cut the cache, if the file allows that."""
        for name, axis in self.time_axes.items():
            return ops.shape(tensors[name])[axis]
        return None


def resized_axes(before: FileState, after: FileState) -> dict[str, int]:
    """By the name of each leaf whose shape differs in two states, the axis that does.

    The batch axis is not compared.
    """
    resized = after.tensors()
    return {
        name: axis
        for name, leaf in before.tensors().items()
        for axis in range(1, len(leaf.shape))
        if leaf.shape[axis] != resized[name].shape[axis]
    }


def _name(leaf_index: int) -> str:
    return f"{STATE_PREFIX}{leaf_index:03}"
