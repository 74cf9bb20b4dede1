"""Converts a user's arrays to tensors, with errors that name the argument."""

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tensor


def dtype_of(x: Tensor) -> str:
    """Returns the name of a tensor's dtype, which is the same on every backend."""
    return keras.backend.standardize_dtype(x.dtype)


def wrong_shape(name: str, x: Tensor, expected: str) -> ValueError:
    """Returns the error for the argument `name`, whose tensor `x` has a bad shape."""
    return ValueError(
        f"`{name}` must have the shape {expected}. "
        f"Received: {name}.shape={backend.static_shape(x)}"
    )


def numeric(name: str, value: object, contents: str) -> Tensor:
    """Converts `value` to a dense tensor of numbers.

    Args:
        name: The argument's name, for error messages.
        value: A tensor, an array or nested lists. Python's integers become int32 if
            they fit.
        contents: What the numbers stand for, such as "token ids", for error messages.
    """
    if backend.is_ragged(value):
        raise TypeError(complaint(name, f"a dense array of {contents}", value))
    if ops.is_tensor(value):
        if dtype_of(value) != "string":
            return ops.convert_to_tensor(value)
    else:
        if hasattr(value, "detach"):
            value = _torch_to_numpy(value)
        try:
            array = np.asarray(value)
        except ValueError:
            expected = f"an array of {contents}, with rows of one length"
            raise ValueError(complaint(name, expected, value)) from None
        if array.dtype.kind in "biuf" or array.dtype.name == "bfloat16":
            python_ints = not isinstance(value, np.ndarray) and array.dtype.kind == "i"
            if python_ints and np.abs(array).max(initial=0) <= checks.INT32_MAX:
                array = array.astype("int32")
            return ops.convert_to_tensor(array)
    raise TypeError(complaint(name, f"{contents}, not text or other objects", value))


def _torch_to_numpy(x: Tensor) -> np.ndarray:
    """Reads a PyTorch tensor while Keras runs on another backend."""
    x = x.detach().cpu()
    return (x.float() if x.is_floating_point() else x).numpy()


def integers(name: str, value: object) -> Tensor:
    """Converts `value` to a tensor, which must have an integer dtype."""
    tensor = numeric(name, value, "integers")
    if "int" not in dtype_of(tensor):
        raise TypeError(complaint(name, "an integer, or integers", value))
    return tensor
