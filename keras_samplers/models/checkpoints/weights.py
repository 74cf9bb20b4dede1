"""Copies a checkpoint's tensors into a model, and accounts for every one of them."""

import math
import re
from collections.abc import Callable, Sequence

import keras
import numpy as np

from keras_samplers.models.checkpoints.lora import LoraAdapter
from keras_samplers.models.checkpoints.refusals import CheckpointError
from keras_samplers.models.checkpoints.tensor_files import StoredTensor, short_name

HEAD = "lm_head.weight"


class CheckpointWeights:
    """The tensors of a checkpoint, read on demand, with any adapter merged in.

    A tensor may be named as in Transformers, or by its `short_name`. KerasHub's
    converters take this class in the place of their own loader.

    Args:
        tensors: The stored tensors, by short name.
        adapter: Their LoRA updates.
        transposed: A regex for the names of matrices that are `[inputs, outputs]`.
    """

    def __init__(
        self,
        tensors: dict[str, StoredTensor],
        adapter: LoraAdapter | None = None,
        transposed: str = "",
    ) -> None:
        if adapter is not None:
            adapter.check_sizes(tensors)
        self._base_tensors = tensors
        self._tensors = tensors | (adapter.replacements if adapter else {})
        self._adapter = adapter
        self._transposed = transposed
        self._unread = set(self._tensors)
        self._assigned_ids: set[int] = set()

    def __contains__(self, name: str) -> bool:
        return short_name(name) in self._tensors

    def tie(self, *names: str) -> None:
        """Declares tied weights, of which a checkpoint may store only one.

        Reading a missing one of `names` then gives the first that is stored.
        """
        stored = [self._base_tensors[x] for x in names if x in self._base_tensors]
        for name in names if stored else ():
            self._tensors.setdefault(name, stored[0])

    def are_equal(self, first: str, second: str) -> bool:
        """Whether two tensors have the same values. Both then count as read."""
        is_adapted = self._adapter and any(
            map(self._adapter.has_update, (first, second))
        )
        if self.stored(first) is self.stored(second) and not is_adapted:
            return True
        return np.array_equal(self.get_tensor(first), self.get_tensor(second))

    def stored(self, name: str) -> StoredTensor:
        """Returns a tensor as it is stored, and counts it as read."""
        if name not in self:
            raise CheckpointError(
                f"The checkpoint lacks the tensor {short_name(name)}, which its "
                "config.json calls for. Download or save it again."
            )
        self._unread.discard(short_name(name))
        return self._tensors[short_name(name)]

    def get_tensor(self, name: str) -> np.ndarray:
        """Reads a tensor of floats."""
        name = short_name(name)
        value = self.stored(name).read()
        if self._adapter is None or not self._adapter.has_update(name):
            return value
        is_transposed = re.fullmatch(self._transposed, name) is not None
        return self._adapter.merge(name, value, is_transposed)

    def assign(self, variable: keras.Variable, value: np.ndarray, name: str) -> None:
        """Assigns a value that was made from the tensor `name`, if its shape fits."""
        if value.shape != tuple(variable.shape):
            raise _misfit(name, variable, value)
        # Cast last, so that a 16-bit checkpoint is rearranged and copied at half size.
        stored = keras.ops.convert_to_tensor(np.asarray(value, order="C"))
        variable.assign(keras.ops.cast(stored, variable.dtype))
        self._assigned_ids.add(id(variable))

    def is_assigned(self, variable: keras.Variable) -> bool:
        return id(variable) in self._assigned_ids

    def port_weight(
        self,
        keras_variable: keras.Variable,
        hf_weight_key: str,
        hook_fn: Callable[[np.ndarray, list[int]], np.ndarray] | None = None,
    ) -> None:
        """Assigns a tensor, after `hook_fn(tensor, shape)`. KerasHub calls this."""
        value = self.get_tensor(hf_weight_key)
        if hook_fn is not None:
            try:
                value = hook_fn(value, list(keras_variable.shape))
            except ValueError:
                raise _misfit(hf_weight_key, keras_variable, value) from None
        self.assign(keras_variable, np.asarray(value), hf_weight_key)

    def copy_dense(
        self,
        layer: keras.Layer,
        name: str,
        outputs: slice = slice(None),
        has_bias: bool = True,
    ) -> None:
        """Copies PyTorch's `Linear` layer `name` into a `Dense` or an `EinsumDense`.

        PyTorch's matrix is transposed, and has no axis for the attention heads. With
        `outputs`, it holds several projections, and this is the slice of one. Unless
        it `has_bias`, the layer's bias stays at zero.
        """
        bias = layer.bias if has_bias else None
        for variable, suffix in ((layer.kernel, "weight"), (bias, "bias")):
            if variable is None:
                continue
            value = self.get_tensor(f"{name}.{suffix}")[outputs].T
            has_head_axis = variable.ndim > value.ndim
            if has_head_axis and value.size == math.prod(variable.shape):
                value = value.reshape(variable.shape)
            self.assign(variable, value, f"{name}.{suffix}")

    def unread(self, harmless: Sequence[str]) -> list[str]:
        """Names the tensors that were not read, and fit no regex in `harmless`."""
        names = self._unread | (self._adapter.unmerged if self._adapter else set())
        return sorted(x for x in names if not any(re.fullmatch(p, x) for p in harmless))


def _misfit(name: str, variable: keras.Variable, value: np.ndarray) -> CheckpointError:
    return CheckpointError(
        f"The tensor {name} does not fit the sizes in config.json, which make it "
        f"{tuple(variable.shape)}. Use the config.json that it was saved with. "
        f"Received: shape={value.shape}"
    )
