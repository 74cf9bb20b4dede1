"""`PromptBatch`: tokenized prompts as padded NumPy arrays, with array helpers."""

import dataclasses
from collections.abc import Sequence
from typing import Self, TypeAlias

import numpy as np

from keras_samplers.arguments.host_arrays import pad_rows

# The keys of a seq2seq model's source, which its encoder reads, in `model_inputs`.
SOURCE_IDS = "encoder_token_ids"
SOURCE_MASK = "encoder_padding_mask"
SOURCE_FLOATS = "encoder_inputs"
SOURCE_CONTEXT = "encoder_context"  # See `EncoderDecoderSpec.context_size`.
SOURCE_KEYS = frozenset({SOURCE_IDS, SOURCE_MASK, SOURCE_FLOATS, SOURCE_CONTEXT})

IdRows: TypeAlias = Sequence[Sequence[int] | np.ndarray]  # Rows of any lengths.


def resize(array: np.ndarray, length: int, axis: int = -1) -> np.ndarray:
    """A copy of `array` that is cut, or padded with zeros, to `length` along `axis`."""
    shape = list(array.shape)
    shape[axis] = length
    overlap = [slice(None)] * array.ndim
    overlap[axis] = slice(min(length, array.shape[axis]))
    resized = np.zeros(shape, array.dtype)
    resized[tuple(overlap)] = array[tuple(overlap)]
    return resized


def ragged(arrays: Sequence[object]) -> np.ndarray:
    """An object array `[B]` that holds `arrays` of any shapes, without copying them."""
    return np.fromiter(arrays, object, len(arrays))


def stack(arrays: np.ndarray, length: int) -> np.ndarray:
    """float32 `[B, length, ...]`: `ragged` arrays, padded along their first axis."""
    stacked = np.zeros((len(arrays), length, *arrays[0].shape[1:]), "float32")
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked


def mask_ends(mask: np.ndarray) -> np.ndarray:
    """The last true position of each row plus one, or 0 for a row with none."""
    return (mask * np.arange(1, mask.shape[-1] + 1)).max(axis=-1, initial=0)


@dataclasses.dataclass(frozen=True)
class PromptBatch:
    """B prompts, and whatever else the model takes with them.

    Attributes:
        token_ids: int32 `[B, W]`. For a seq2seq model these are the decoder's.
        mask: bool `[B, W]`, true at real tokens and false at padding.
        model_inputs: The model's other inputs by name, such as an encoder's tokens.
            Sources of floats are `ragged`.
        fixed: Whether the arrays came laid out in an input dict. Then no axis may be
            resized, and the answers must fit in the W positions.
    """

    token_ids: np.ndarray
    mask: np.ndarray
    model_inputs: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    fixed: bool = False

    @classmethod
    def from_rows(cls, rows: IdRows, sources: IdRows | None = None) -> Self:
        """Pads lists of ids on the right: the prompts, and any seq2seq sources."""
        model_inputs = {}
        if sources is not None:
            source_ids, source_mask = pad_rows("inputs", sources)
            model_inputs = {SOURCE_IDS: source_ids, SOURCE_MASK: source_mask}
        token_ids, mask = pad_rows("inputs", rows)
        return cls(token_ids, mask, model_inputs)

    def __len__(self) -> int:
        return len(self.token_ids)

    @property
    def lengths(self) -> np.ndarray:
        """int `[B]`: where each prompt ends. Padding before that position counts."""
        return mask_ends(self.mask)

    @property
    def divisible(self) -> bool:
        """Whether `take` can split the batch. Image patches may have no batch axis."""
        arrays = self.model_inputs.values()
        return all(array.shape[:1] == (len(self),) for array in arrays)

    def rows(self) -> list[list[int]]:
        """Each prompt's ids, without the padding after its last token."""
        pairs = zip(self.token_ids, self.lengths, strict=True)
        return [ids[:length].tolist() for ids, length in pairs]

    def source_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each prompt's source, without any padding after it."""
        if SOURCE_FLOATS in self.model_inputs:
            return [source.shape for source in self.model_inputs[SOURCE_FLOATS]]
        return [(int(end),) for end in mask_ends(self.model_inputs[SOURCE_MASK] > 0)]

    def take(self, rows: np.ndarray) -> "PromptBatch":
        """The prompts at the indices `rows`, with their other inputs."""
        model_inputs = {name: array[rows] for name, array in self.model_inputs.items()}
        return PromptBatch(
            self.token_ids[rows], self.mask[rows], model_inputs, self.fixed
        )
