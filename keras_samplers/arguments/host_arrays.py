"""Converts users' ids, limits and seeds to NumPy arrays, without importing Keras."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_samplers.arguments import checks, containers
from keras_samplers.arguments.checks import complaint


def to_numpy(value: object) -> Any:
    """Converts a backend's tensor to an array, and returns anything else unchanged."""
    # If Keras is not loaded, `value` cannot be one of its tensors.
    ops = getattr(sys.modules.get("keras"), "ops", None)
    if ops and ops.is_tensor(value):
        return np.asarray(ops.convert_to_numpy(value))
    return value


def to_python(value: Any) -> Any:
    """Converts tensors, arrays and pandas columns to lists, and bytes to text."""
    if containers.is_ragged(value):
        value = value.to_list()
    elif hasattr(value, "to_numpy"):
        value = value.to_numpy()
    value = to_numpy(value)
    if isinstance(value, np.ndarray | np.generic):
        may_hold_bytes = value.dtype.kind in "OS"
        value = value.tolist()
        if not may_hold_bytes:
            return value
    if isinstance(value, list | tuple):
        return [to_python(item) for item in value]
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def pad_rows(
    name: str, rows: Iterable[object], fill: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Checks lists of token ids, and pads them on the right with `fill`.

    Returns:
        The ids, int32 `[rows, longest]`, and a bool mask of the real ones.
    """
    id_rows = [checks.token_ids(name, to_numpy(row)) for row in rows]
    lengths = np.array([len(ids) for ids in id_rows])
    mask = np.arange(lengths.max(initial=0)) < lengths[:, None]
    padded = np.full(mask.shape, fill, "int32")
    padded[mask] = [token for ids in id_rows for token in ids]
    return padded, mask


def _integers(name: str, value: object, num_prompts: int | None) -> np.ndarray:
    """Checks one integer, or one for each prompt. `num_prompts` is `None` if unknown.

    The result holds Python's integers, which can be of any size.
    """
    integers = np.asarray(to_python(value), object)
    if not all(map(checks.is_integer, integers.flat)):
        raise TypeError(complaint(name, "an integer, or integers", value))
    wrong_length = integers.ndim == 1 and num_prompts not in (None, len(integers))
    if integers.ndim > 1 or wrong_length:
        raise ValueError(per_row_complaint(name, integers.shape, num_prompts))
    return integers


def per_row_complaint(
    name: str, shape: Sequence[int | None] | None, num_prompts: int | None
) -> str:
    """The error message for an argument that is neither a scalar nor one per prompt."""
    return (
        f"`{name}` must have the shape `[]` or `[{num_prompts or 'batch'}]`, one for "
        f"each prompt. Received: {name}.shape={shape}"
    )


def max_new_tokens(value: object, num_prompts: int | None) -> np.ndarray | None:
    """Checks `max_new_tokens`, and returns int32 `[]` or `[num_prompts]`, or `None`."""
    if value is None:
        return None
    limits = _integers("max_new_tokens", value, num_prompts)
    if np.any(limits < 0):
        raise ValueError(complaint("max_new_tokens", "at least 0", limits.tolist()))
    # Clipped, so that adding a prompt's length cannot overflow.
    return np.asarray(np.minimum(limits, 2**30), "int32")


def seed_words(value: object, num_prompts: int | None) -> np.ndarray:
    """Each seed's low and high 32-bit word, as int32 `[2]` or `[num_prompts, 2]`."""
    seeds = _integers("seed", value, num_prompts)
    as_uint64 = np.array([int(seed) % 2**64 for seed in seeds.flat], "<u8")
    return as_uint64.view("<i4").reshape(*seeds.shape, 2)


def row_seeds(value: object, num_prompts: int) -> np.ndarray:
    """Builds `Batch.seeds`, int32 `[num_prompts, 3]`, from the argument `seed`.

    A row holds the two words of its seed, and then a number. If all prompts share one
    seed, that is the prompt's index, so that they draw differently. Otherwise it is 0.
    """
    words = seed_words(value, num_prompts)
    seeds = np.zeros((num_prompts, 3), "int32")
    seeds[:, :2] = words
    if words.ndim == 1:
        seeds[:, 2] = np.arange(num_prompts)
    return seeds
