"""Results as arrays on the host: joins those of batches, and warns of early ends."""

import dataclasses
import warnings

import numpy as np

from keras_samplers.decoding.result import LENGTH, NO_TOKEN, Result
from keras_samplers.models.call import Call
from keras_samplers.models.lengths import Limits
from keras_samplers.models.prompts import Prompts, resize


def blank(prompts: int, count: int, length: int) -> Result:
    """A result of arrays, for `count` sequences of each prompt."""
    return Result(
        token_ids=np.zeros((prompts, count, length), "int32"),
        lengths=np.zeros((prompts, count), "int32"),
        token_log_probs=np.zeros((prompts, count, length), "float32"),
        scores=np.zeros((prompts, count), "float32"),
        finish_reasons=np.zeros((prompts, count), "int32"),
    )


def insert(whole: Result, numbers: np.ndarray, part: Result) -> None:
    """Writes the first rows of `part` to the rows `numbers` of `whole`."""
    for target, x in zip(vars(whole).values(), vars(part).values(), strict=True):
        own = x[: len(numbers)]
        own = resize(own, target.shape[-1]) if own.ndim == 3 else own
        target[numbers, : own.shape[1]] = own


def pack(result: Result) -> np.ndarray:
    """All fields in one int32 array `[B, N, 2 * T + 3]`, to be sent at once."""
    rows = result.lengths.shape
    return np.concatenate(
        [x.view("int32").reshape(*rows, -1) for x in vars(result).values()], -1
    )


def unpack(packed: np.ndarray) -> Result:
    length, floats = (packed.shape[-1] - 3) // 2, packed.view("float32")
    return Result(
        packed[..., :length],
        packed[..., length],
        floats[..., length + 1 : -2],
        floats[..., -2],
        packed[..., -1],
    )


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
        moved = np.take_along_axis(x, np.minimum(places, size - 1), axis=-1)
        return np.where(places < result.lengths[..., None], moved, 0)

    return dataclasses.replace(
        result,
        token_ids=shift(result.token_ids),
        token_log_probs=shift(result.token_log_probs),
        lengths=(result.lengths - starts).astype("int32"),
    )
