"""Joins, packs and trims a `Result` whose fields are NumPy arrays."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_samplers.datatypes.result import Result, fields_of, map_buffers
from keras_samplers.text.prompt_batch import PromptBatch, resize


class PartialResult(NamedTuple):
    """The result so far of some of a call's prompts, with a row for each of them."""

    prompt_indices: np.ndarray
    result: Result


def blank(
    prompts: int, sequences: int, length: int, top_log_probs: int | None = None
) -> Result:
    """A result of zeros, with `sequences` buffers of `length` for each prompt."""
    rows = (prompts, sequences)
    buffers = (*rows, length)
    tops = (*buffers, top_log_probs or 0)
    return Result(
        token_ids=np.zeros(buffers, "int32"),
        lengths=np.zeros(rows, "int32"),
        token_log_probs=np.zeros(buffers, "float32"),
        scores=np.zeros(rows, "float32"),
        finish_reasons=np.zeros(rows, "int32"),
        top_token_ids=np.zeros(tops, "int32") if top_log_probs else None,
        top_log_probs=np.zeros(tops, "float32") if top_log_probs else None,
    )


def insert(whole: Result, part: PartialResult) -> None:
    """Writes `part` to its prompts' rows of `whole`.

    The part's buffers are cut or padded to fit, and any further rows are left out.
    """
    for name, target in fields_of(whole).items():
        values = getattr(part.result, name)[: len(part.prompt_indices)]
        if values.ndim > 2:
            values = resize(values, target.shape[2], axis=2)
        target[part.prompt_indices, : values.shape[1]] = values


def pack(result: Result) -> np.ndarray:
    """All fields in one flat int32 array, which a worker can send at once."""
    return np.concatenate([x.view("int32").ravel() for x in fields_of(result).values()])


def unpack(packed: np.ndarray, like: Result) -> Result:
    """Undoes `pack`, for a result with the shapes of `like`."""
    fields = fields_of(like).values()
    parts = np.split(packed, np.cumsum([field.size for field in fields])[:-1])
    pairs = zip(parts, fields, strict=True)
    return Result(*(part.view(x.dtype).reshape(x.shape) for part, x in pairs))


def without_prompts(result: Result, prompts: PromptBatch) -> Result:
    """`result` with the generated tokens moved to the front of each buffer."""
    starts = prompts.lengths[:, None]  # [B, 1]
    size = result.token_ids.shape[-1]
    sources = starts[..., None] + np.arange(size)  # [B, 1, T]
    generated = sources < result.lengths[..., None]  # [B, N, T]
    sources = np.minimum(sources, size - 1)

    def shift(buffer: np.ndarray) -> np.ndarray:
        # The buffers of `top_log_probs` have one more axis before the positions.
        widen = np.s_[:, :, None] if buffer.ndim == 4 else np.s_[:]
        moved = np.take_along_axis(buffer, sources[widen], axis=-1)
        return np.where(generated[widen], moved, 0)

    return dataclasses.replace(
        map_buffers(shift, result),
        lengths=(result.lengths - starts).astype("int32"),
    )
