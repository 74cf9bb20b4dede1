"""What `Generator` needs from a model, whatever its kind."""

import abc
from typing import Any, NamedTuple

import numpy as np

from keras_samplers._checks import complaint
from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.decoding.task import Task
from keras_samplers.models.prompts import Prompts


class Binding(NamedTuple):
    """A model that has read its prompts."""

    next: NextFn
    cache: Tree
    hidden: Tensor | None = None  # [B, T, width]


class Adapter(abc.ABC):
    """Turns a model into a `next` function, and leaves the model as it is."""

    vocab_size: int
    context: int | None = None
    """The longest sequence that the model can take."""
    seq2seq: bool = False
    xla_safe: bool = False
    """Whether the model is known to compile with XLA."""

    @abc.abstractmethod
    def bind(self, task: Task, extras: dict[str, Tensor]) -> Binding:
        """`extras` are those of `Prompts`, as tensors."""

    @property
    def buffer_keys(self) -> tuple[str, str]:
        """What the model's input dicts call the token buffer and its mask."""
        prefix = "decoder_" if self.seq2seq else ""
        return f"{prefix}token_ids", f"{prefix}padding_mask"

    def read_dict(self, arrays: dict[str, np.ndarray]) -> Prompts:
        """Prompts from a dict in KerasHub's layout."""
        extras = dict(arrays)
        ids, mask = (_matrix(extras, key) for key in self.buffer_keys)
        if ids.shape != mask.shape:
            raise ValueError(
                "The token ids and their padding mask must have one shape. "
                f"Received: shapes={ids.shape} and {mask.shape}"
            )
        return Prompts(ids.astype("int32"), mask.astype(bool), extras, fixed=True)

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: Prompts | None
    ) -> dict[str, np.ndarray]:
        """The model's own layout for sequences `[B, N, T]` that continue `prompts`."""
        return dict(zip(self.buffer_keys, (ids, mask), strict=True))


def _matrix(arrays: dict[str, Any], key: str) -> np.ndarray:
    if key not in arrays:
        raise ValueError(complaint("inputs", f"a dict with {key!r}", sorted(arrays)))
    x = arrays.pop(key)
    if x.ndim != 2:
        raise ValueError(
            f"`{key}` must have the shape `[batch, length]`. "
            f"Received: {key}.shape={x.shape}"
        )
    return x
