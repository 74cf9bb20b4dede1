"""Checks the arguments that say what to decode, and converts them to tensors.

Each function also accepts a tensor inside a caller's trace. Its values are unknown
then, so only its shape and dtype are checked.
"""

from keras import ops

from keras_samplers import backend
from keras_samplers.arguments import checks, host_arrays
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.tensor_checks import (
    dtype_of,
    integers,
    numeric,
    wrong_shape,
)


def token_buffer(prompt: object) -> Tensor:
    """Returns `prompt` as ids `[B, T]`, in the numeric dtype that they came in."""
    token_ids = numeric("prompt", prompt, "token ids")
    if not backend.matches_shape(token_ids, (None, None)):
        raise wrong_shape("prompt", token_ids, "`[batch, length]`")
    if dtype_of(token_ids) == "bool":
        raise TypeError(complaint("prompt.dtype", "numeric", "bool"))
    if 0 in tuple(token_ids.shape):
        raise ValueError(
            "`prompt` must hold at least one token. "
            f"Received: prompt.shape={tuple(token_ids.shape)}"
        )
    return token_ids


def prompt_mask(value: object, token_ids: Tensor) -> Tensor:
    """Returns `mask` as booleans in the shape of `token_ids`."""
    mask = numeric("mask", value, "booleans")
    if not backend.matches_shape(mask, tuple(token_ids.shape)):
        raise wrong_shape("mask", mask, f"of the token ids, {tuple(token_ids.shape)}")
    return ops.cast(mask, "bool")


def start_index(value: object, length: int | None) -> Tensor:
    """Returns `index` as int32 `[]`, a position in a buffer of `length`."""
    index = numeric("index", value, "an integer")
    if not backend.matches_shape(index, ()):
        raise wrong_shape("index", index, "`[]`")
    static_index = backend.known_value(index)
    if static_index is not None:
        in_buffer = 0 <= static_index <= (length or static_index)
        if not (in_buffer and static_index % 1 == 0):
            expected = f"an integer from 0 to the buffer's length, {length}"
            raise ValueError(complaint("index", expected, static_index.item()))
    return ops.cast(index, "int32")


def max_new_tokens(value: object, batch_size: int | None) -> Tensor | None:
    """Returns `max_new_tokens` as int32 `[]` or `[B]`."""
    if value is None:
        return None
    limits = _integer_for_each_row("max_new_tokens", value, batch_size)
    static_limits = backend.known_value(limits)
    if static_limits is None:
        return ops.cast(limits, "int32")
    return ops.convert_to_tensor(host_arrays.max_new_tokens(static_limits, batch_size))


def stop_ids(value: object, name: str = "stop_token_ids") -> Tensor | None:
    """Returns one id or several as int32 `[1, S]`, or `None` if there are none."""
    if value is None:
        return None
    if isinstance(value, list | tuple) and value and all(map(ops.is_tensor, value)):
        value = ops.stack(value)
    if ops.is_tensor(value):
        static_ids = backend.known_value(value)
        if static_ids is None:
            ids = ops.reshape(ops.cast(integers(name, value), "int32"), (1, -1))
            if not ids.shape[1]:
                raise wrong_shape(name, value, "`[count]`, known when tracing")
            return ids
        value = static_ids.tolist()
    checked = checks.token_ids(name, [value] if checks.is_integer(value) else value)
    return ops.convert_to_tensor([checked], "int32") if checked else None


def seed_words(value: object, batch_size: int | None) -> Tensor | None:
    """Returns the low and high 32 bits of each `seed`, as int32 `[2]` or `[B, 2]`."""
    if value is None:
        return None
    if ops.is_tensor(value):
        return backend.split_words(_integer_for_each_row("seed", value, batch_size))
    return ops.convert_to_tensor(host_arrays.seed_words(value, batch_size))


def _integer_for_each_row(name: str, value: object, batch_size: int | None) -> Tensor:
    """Returns a tensor `[]`, which stands for all rows, or `[B]`."""
    tensor = integers(name, value)
    if not backend.matches_shape(tensor, (), (batch_size,)):
        shape = backend.static_shape(tensor)
        raise ValueError(host_arrays.per_row_complaint(name, shape, batch_size))
    return tensor
