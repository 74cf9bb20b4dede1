"""Users' ids, limits and seeds as NumPy arrays, without importing Keras."""

import sys
from typing import Any

import numpy as np

from keras_samplers import _checks, _containers
from keras_samplers._checks import complaint


def to_numpy(x: Any) -> Any:
    """A tensor as an array, and anything else as it is. Without Keras there is none."""
    ops = getattr(sys.modules.get("keras"), "ops", None)
    return np.asarray(ops.convert_to_numpy(x)) if ops and ops.is_tensor(x) else x


def to_python(x: Any) -> Any:
    """Tensors, arrays and pandas' columns as nested lists, with bytes as text."""
    if _containers.is_ragged(x):
        x = x.to_list()
    elif hasattr(x, "to_numpy"):
        x = x.to_numpy()
    if isinstance(x := to_numpy(x), np.ndarray | np.generic):
        if x.dtype.kind not in "OS":
            return x.tolist()
        x = x.tolist()
    if isinstance(x, list | tuple):
        return [to_python(item) for item in x]
    return x.decode("utf-8", "replace") if isinstance(x, bytes) else x


def pad_rows(name: str, value: Any, fill: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Lists of ids as an int32 array padded on the right, and its mask."""
    lists = [_checks.token_ids(name, to_numpy(x)) for x in value]
    lengths = np.array([len(ids) for ids in lists])
    mask = np.arange(lengths.max(initial=0)) < lengths[:, None]
    padded = np.full(mask.shape, fill, "int32")
    padded[mask] = [token for ids in lists for token in ids]
    return padded, mask


def _integers(name: str, value: Any, count: int | None) -> np.ndarray:
    """One, or one for each prompt, as Python's integers, which can be of any size."""
    x = np.asarray(to_python(value), object)
    if not all(map(_checks.is_integer, x.flat)):
        raise TypeError(complaint(name, "an integer, or integers", value))
    if x.ndim > 1 or (x.ndim and count is not None and len(x) != count):
        raise ValueError(not_per_row(name, x.shape, count))
    return x


def not_per_row(name: str, shape: Any, count: int | None) -> str:
    return (
        f"`{name}` must have the shape `[]` or `[{count or 'batch'}]`, one for each "
        f"prompt. Received: {name}.shape={shape}"
    )


def max_new_tokens(value: Any, count: int | None) -> np.ndarray | None:
    """As int32 `[]` or `[count]`."""
    if value is None:
        return None
    x = _integers("max_new_tokens", value, count)
    if np.any(x < 0):
        raise ValueError(complaint("max_new_tokens", "at least 0", x.tolist()))
    return np.asarray(np.minimum(x, 2**30), "int32")


def seed_words(value: Any, count: int | None) -> np.ndarray:
    """The low and high word of each seed: int32 `[2]` or `[count, 2]`."""
    seeds = _integers("seed", value, count)
    wide = np.array([int(seed) % 2**64 for seed in seeds.flat], "<u8")
    return wide.view("<i4").reshape(*seeds.shape, 2)


def row_seeds(value: Any, count: int) -> np.ndarray:
    """`Batch.seeds`. Prompts that share one seed are told apart by their number."""
    seeds, words = np.zeros((count, 3), "int32"), seed_words(value, count)
    seeds[:, :2], seeds[:, 2] = words, np.arange(count) * (words.ndim == 1)
    return seeds
