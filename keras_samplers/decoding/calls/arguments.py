"""Checks the arguments of a call, and turns them into tensors."""

import math
from types import NoneType
from typing import Any

import numpy as np
from keras import ops, tree

from keras_samplers import _arrays, _checks, backend
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import footprint
from keras_samplers.decoding.next_function import dtype_of

_SHORTEST_HISTORY = 256


def numeric(name: str, value: Any, what: str) -> Tensor:
    """A dense tensor of numbers. `what` says what they stand for."""
    if backend.is_ragged(value):
        raise TypeError(complaint(name, f"a dense array of {what}", value))
    if ops.is_tensor(value):
        if dtype_of(value) != "string":
            return ops.convert_to_tensor(value)
    else:
        if hasattr(value, "detach"):  # From PyTorch, outside Keras.
            value = value.detach().cpu()
            value = (value.float() if value.is_floating_point() else value).numpy()
        try:
            array = np.asarray(value)
        except ValueError:
            expected = f"an array of {what}, with rows of one length"
            raise ValueError(complaint(name, expected, value)) from None
        if array.dtype.kind in "biuf" or array.dtype.name == "bfloat16":
            plain = not isinstance(value, np.ndarray) and array.dtype.kind == "i"
            small = plain and np.abs(array).max(initial=0) <= _checks.INT32_MAX
            return ops.convert_to_tensor(array.astype("int32") if small else array)
    raise TypeError(complaint(name, f"{what}, not text or other objects", value))


def wrong_shape(name: str, x: Tensor, expected: str) -> ValueError:
    return ValueError(
        f"`{name}` must have the shape {expected}. "
        f"Received: {name}.shape={backend.static_shape(x)}"
    )


def token_buffer(name: str, value: Any) -> Tensor:
    """Ids `[B, T]` in the numeric dtype that they came in."""
    ids = numeric(name, value, "token ids")
    if not backend.fits(ids, (None, None)):
        raise wrong_shape(name, ids, "`[batch, length]`")
    if dtype_of(ids) == "bool":
        raise TypeError(complaint(f"{name}.dtype", "numeric", "bool"))
    if 0 in tuple(ids.shape):
        raise ValueError(
            f"`{name}` must hold at least one token. "
            f"Received: {name}.shape={tuple(ids.shape)}"
        )
    return ids


def mask_for(ids: Tensor, value: Any, name: str = "mask") -> Tensor:
    mask = numeric(name, value, "booleans")
    if not backend.fits(mask, tuple(ids.shape)):
        raise wrong_shape(name, mask, f"of the token ids, {tuple(ids.shape)}")
    return ops.cast(mask, "bool")


def check_rows(ids: Tensor, caches: Tree, copies: int, reorders: bool) -> None:
    """That `caches` have a row for each of `ids`, and that their `copies` fit."""
    count, length = ids.shape
    row_bytes = (length or 0) * footprint.STATE_BYTES
    for leaf in tree.flatten(caches):
        if leaf is None or not len(leaf.shape):
            continue
        if not backend.fits(leaf, (count, *leaf.shape[1:])):
            raise ValueError(
                f"Each leaf of `cache` must have the batch, {count}, on axis 0. "
                f"Received: cache leaf shape={tuple(leaf.shape)}"
            )
        values = math.prod(size or 1 for size in leaf.shape[1:])
        row_bytes += values * footprint.cache_bytes(dtype_of(leaf), reorders)
    footprint.check(count or 1, copies, length or 0, row_bytes)


def _integers(name: str, value: Any) -> Tensor:
    x = numeric(name, value, "integers")
    if "int" not in dtype_of(x):
        raise TypeError(complaint(name, "an integer, or integers", value))
    return x


def _per_row(name: str, x: Tensor, batch_size: int | None) -> Tensor:
    if not backend.fits(x, (), (batch_size,)):
        raise ValueError(_arrays.not_per_row(name, backend.static_shape(x), batch_size))
    return x


def start_index(value: Any, length: int | None) -> Tensor:
    index = numeric("index", value, "an integer")
    if not backend.fits(index, ()):
        raise wrong_shape("index", index, "`[]`")
    known = backend.known_value(index)
    if known is not None and not (0 <= known <= (length or known) and known % 1 == 0):
        expected = f"an integer from 0 to the buffer's length, {length}"
        raise ValueError(complaint("index", expected, known.item()))
    return ops.cast(index, "int32")


def max_new_tokens(value: Any, batch_size: int | None) -> Tensor | None:
    """`max_new_tokens` as int32 `[]` or `[B]`."""
    if value is None:
        return None
    name = "max_new_tokens"
    x = _per_row(name, _integers(name, value), batch_size)
    if (known := backend.known_value(x)) is None:
        return ops.cast(x, "int32")
    return ops.convert_to_tensor(_arrays.max_new_tokens(known, batch_size))


def stop_ids(value: Any, name: str = "stop_token_ids") -> Tensor | None:
    """One id or several as int32 `[1, S]`; `None` if there are none."""
    if value is None:
        return None
    if isinstance(value, list | tuple) and value and all(map(ops.is_tensor, value)):
        value = ops.stack(value)
    if ops.is_tensor(value):
        known = backend.known_value(value)
        if known is None:
            ids = ops.reshape(ops.cast(_integers(name, value), "int32"), (1, -1))
            if not ids.shape[1]:
                raise wrong_shape(name, value, "`[count]`, known when tracing")
            return ids
        value = known.tolist()
    checked = _checks.token_ids(name, [value] if _checks.is_integer(value) else value)
    return ops.convert_to_tensor([checked], "int32") if checked else None


def seed_words(value: Any, batch_size: int | None) -> Tensor | None:
    """A call's `seed` as the low and high word of each: int32 `[2]` or `[B, 2]`."""
    if value is None:
        return None
    if ops.is_tensor(value):
        return backend.split_words(
            _per_row("seed", _integers("seed", value), batch_size)
        )
    return ops.convert_to_tensor(_arrays.seed_words(value, batch_size))


def bucket(length: int, limit: int | None = None) -> int:
    """The next power of two, within `limit`."""
    rounded = 1 << (length - 1).bit_length()
    return min(rounded, limit or rounded)


def step_inputs(
    logits: Any, history: Any, round_up: bool
) -> tuple[Tensor, Tensor | None]:
    """Logits `[V]` or `[B, V]`, and int32 ids of the same rank, padded with -1.

    With `round_up`, a history that grows at each call has few distinct lengths.
    """
    logits = numeric("logits", logits, "numbers")
    if not (backend.fits(logits, (None,), (None, None)) and logits.shape[-1]):
        expected = "`[vocabulary]` or `[batch, vocabulary]`, the vocabulary size known"
        raise wrong_shape("logits", logits, expected)
    if history is None:
        return logits, None
    ids = numeric("history", history, "token ids, padded with -1")
    if not backend.fits(ids, (*logits.shape[:-1], None)):
        raise wrong_shape("history", ids, f"{(*logits.shape[:-1], 'length')}")
    if ids.shape[-1] == 0:
        return logits, None
    known = backend.known_value(_integers("history", ids))
    if known is not None and ((known < -1) | (known >= logits.shape[-1])).any():
        expected = f"ids below the vocabulary size, {logits.shape[-1]}, or -1"
        raise ValueError(complaint("history", expected, known.tolist()))
    if known is not None and round_up:
        spare = bucket(max(ids.shape[-1], _SHORTEST_HISTORY)) - ids.shape[-1]
        widths = [(0, 0)] * (known.ndim - 1) + [(0, spare)]
        ids = np.pad(known.astype("int32"), widths, constant_values=-1)
    return logits, ops.cast(ids, "int32")


def tensors(values: Tree, keep: Any = NoneType) -> Tree:
    """Each leaf as a tensor, but for those of the types `keep`."""
    return tree.map_structure(
        lambda x: x if isinstance(x, keep) else ops.convert_to_tensor(x), values
    )
