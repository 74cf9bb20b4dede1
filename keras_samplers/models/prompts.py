"""Prompts on the host, as arrays."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_samplers._arrays import pad_rows

SOURCE_IDS, SOURCE_MASK = "encoder_token_ids", "encoder_padding_mask"


def resize(x: np.ndarray, length: int, axis: int = -1) -> np.ndarray:
    """`x` cut, or padded with zeros, to `length` along `axis`."""
    resized = np.zeros((*x.shape[:axis], length, *x.shape[axis:][1:]), x.dtype)
    kept = (slice(None),) * (axis % x.ndim) + (slice(min(length, x.shape[axis])),)
    resized[kept] = x[kept]
    return resized


def mask_ends(mask: np.ndarray) -> np.ndarray:
    """The last marked position of each row plus one; 0 if none is marked."""
    return (mask * np.arange(1, mask.shape[-1] + 1)).max(axis=-1, initial=0)


@dataclasses.dataclass(frozen=True)
class Prompts:
    """B prompts, and whatever else the model takes with them.

    Attributes:
        token_ids: int32 `[B, W]`.
        mask: bool `[B, W]`, the real tokens.
        model_inputs: The model's other inputs by name, such as an encoder's tokens.
        fixed: Whether the caller laid these out, so that no axis may be resized.
    """

    token_ids: np.ndarray
    mask: np.ndarray
    model_inputs: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    fixed: bool = False

    @classmethod
    def of(cls, rows: Sequence[Any], sources: Sequence[Any] | None = None) -> "Prompts":
        """From lists of ids: the prompts, and for a seq2seq model their sources."""
        model_inputs = {}
        if sources is not None:
            model_inputs[SOURCE_IDS], model_inputs[SOURCE_MASK] = pad_rows(
                "inputs", sources
            )
        return cls(*pad_rows("inputs", rows), model_inputs)

    def __len__(self) -> int:
        return len(self.token_ids)

    @property
    def lengths(self) -> np.ndarray:
        return mask_ends(self.mask)

    @property
    def divisible(self) -> bool:
        """Whether rows can be told apart: image patches may have no batch axis."""
        return all(x.shape[:1] == (len(self),) for x in self.model_inputs.values())

    def take(self, rows: np.ndarray) -> "Prompts":
        model_inputs = {name: x[rows] for name, x in self.model_inputs.items()}
        return Prompts(self.token_ids[rows], self.mask[rows], model_inputs, self.fixed)
