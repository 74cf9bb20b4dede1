"""Puts the results of batches back in order, in the form of the inputs."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from keras_samplers.decoding.result import NO_TOKEN, STOP, Result
from keras_samplers.models.adapter import Adapter
from keras_samplers.models.prompts import Prompts, resize
from keras_samplers.models.request import Request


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
        target[numbers] = resize(x[: len(numbers)], target.shape[-1])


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


def dead_ends(finish_reasons: np.ndarray) -> np.ndarray:
    """The prompts with a sequence that found no usable token."""
    return np.flatnonzero((finish_reasons == NO_TOKEN).any(axis=1))


def warn_of_dead_ends(finish_reasons: np.ndarray) -> None:
    if len(dead := dead_ends(finish_reasons)):
        warnings.warn(
            f"Sequences of the prompts {dead[:10].tolist()} ended early with no usable "
            "token: all were banned, or the model gave NaN.",
            stacklevel=4,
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


def _real(prompts: Prompts, result: Result) -> np.ndarray:
    """bool `[B, N, T]`: the tokens that are not padding."""
    places = np.arange(result.token_ids.shape[-1])
    real = (places >= prompts.lengths[:, None]) | resize(prompts.kept, len(places))
    return real[:, None] & _before(result.lengths, len(places))


def write(request: Request, result: Result, adapter: Adapter) -> Any:
    count = result.token_ids.shape[1]
    if request.inputs.form != "dict":
        return nest(
            sequences(request, request.prompts, result), count, request.inputs.single
        )
    ids, real = _shown(request, request.prompts, result)
    arrays = adapter.write_dict(
        ids, real, None if request.strip_prompt else request.prompts
    )
    return {key: x[:, 0] if count == 1 else x for key, x in arrays.items()}


def sequences(request: Request, prompts: Prompts, result: Result) -> list[Any]:
    """The text or ids of each sequence of `prompts`, in one flat list."""
    ids, real = _shown(request, prompts, result)
    places = list(np.ndindex(ids.shape[:2]))
    rows = [ids[i][real[i]].tolist() for i in places]
    if request.inputs.form != "text" or request.codec is None:
        return rows
    texts = request.codec.decode(rows)
    if request.stop_strings is not None:
        starts = prompts.lengths
        for row, i in enumerate(places):
            if result.finish_reasons[i] == STOP:
                generated = result.token_ids[i][starts[i[0]] : result.lengths[i]]
                texts[row] = request.stop_strings.cut(texts[row], generated.tolist())
    return texts


def nest(rows: list[Any], count: int, single: bool) -> Any:
    if count > 1:
        rows = [rows[start : start + count] for start in range(0, len(rows), count)]
    return rows[0] if single else rows


def _shown(
    request: Request, prompts: Prompts, result: Result
) -> tuple[np.ndarray, np.ndarray]:
    """Ids `[B, N, T]`, and the mask of those to return."""
    if not request.strip_prompt:
        return result.token_ids, _real(prompts, result)
    new = without_prompts(result, prompts)
    return new.token_ids, _before(new.lengths, new.token_ids.shape[-1])


def _before(lengths: np.ndarray, size: int) -> np.ndarray:
    return np.arange(size) < lengths[..., None]
