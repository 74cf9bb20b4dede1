"""Results as arrays on the host: joins those of batches, and warns of early ends."""

import dataclasses
import warnings

import numpy as np

from keras_samplers.decoding.result import (
    LENGTH,
    NO_TOKEN,
    Result,
    fields_of,
    map_buffers,
)
from keras_samplers.models.call import Call
from keras_samplers.models.lengths import Limits
from keras_samplers.models.prompts import Prompts, resize


def blank(prompts: int, count: int, length: int, top: int | None = None) -> Result:
    """A result of arrays, for `count` sequences of each prompt."""
    rows, buffers = (prompts, count), (prompts, count, length)
    return Result(
        token_ids=np.zeros(buffers, "int32"),
        lengths=np.zeros(rows, "int32"),
        token_log_probs=np.zeros(buffers, "float32"),
        scores=np.zeros(rows, "float32"),
        finish_reasons=np.zeros(rows, "int32"),
        top_token_ids=np.zeros((*buffers, top), "int32") if top else None,
        top_log_probs=np.zeros((*buffers, top), "float32") if top else None,
    )


def insert(whole: Result, numbers: np.ndarray, part: Result) -> None:
    """Writes the first rows of `part` to the rows `numbers` of `whole`."""
    for name, target in fields_of(whole).items():
        own = getattr(part, name)[: len(numbers)]
        own = resize(own, target.shape[2], 2) if own.ndim > 2 else own
        target[numbers, : own.shape[1]] = own


def pack(result: Result) -> np.ndarray:
    """All fields in one flat int32 array, to be sent at once."""
    return np.concatenate([x.view("int32").ravel() for x in fields_of(result).values()])


def unpack(packed: np.ndarray, like: Result) -> Result:
    fields = fields_of(like).values()
    parts = np.split(packed, np.cumsum([x.size for x in fields])[:-1])
    pairs = zip(parts, fields, strict=True)
    return Result(*(part.view(x.dtype).reshape(x.shape) for part, x in pairs))


def warn_of_early_ends(finish_reasons: np.ndarray, call: Call) -> None:
    if len(dead := np.flatnonzero((finish_reasons == NO_TOKEN).any(axis=1))):
        warnings.warn(
            f"Sequences of the prompts {dead[:10].tolist()} ended early with no usable "
            "token: all were banned, or the model gave NaN.",
            stacklevel=3,
        )
    constrained = np.array([x is not None for x in call.constraints], bool)
    if len(cut := np.flatnonzero(constrained & (finish_reasons == LENGTH).any(axis=1))):
        warnings.warn(
            f"Sequences of the prompts {cut[:10].tolist()} reached their length limit, "
            "so they may not meet their constraint; raise `max_new_tokens`.",
            stacklevel=3,
        )
    warn_of_short_answers(finish_reasons, call.limits)


def warn_of_short_answers(finish_reasons: np.ndarray, limits: Limits) -> None:
    for name, held in limits.unexpected.items():
        if len(cut := np.flatnonzero(held & (finish_reasons == LENGTH).any(axis=1))):
            warnings.warn(
                f"The prompts {cut[:10].tolist()} got fewer tokens than were asked "
                f"for, since they filled {name}.",
                stacklevel=3,
            )


def without_prompts(result: Result, prompts: Prompts) -> Result:
    """`result` with the generated tokens at the front of each buffer."""
    starts, size = prompts.lengths[:, None], result.token_ids.shape[-1]
    places = starts[..., None] + np.arange(size)

    def shift(x: np.ndarray) -> np.ndarray:
        own, kept = np.minimum(places, size - 1), places < result.lengths[..., None]
        if x.ndim == 4:
            own, kept = own[:, :, None], kept[:, :, None]
        return np.where(kept, np.take_along_axis(x, own, axis=-1), 0)

    return dataclasses.replace(
        map_buffers(shift, result),
        lengths=(result.lengths - starts).astype("int32"),
    )
