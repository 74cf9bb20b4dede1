"""Puts the results of batches back in order, in the form of the inputs."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_samplers.decoding.result import NO_TOKEN, STOP, Result
from keras_samplers.models.adapter import Adapter
from keras_samplers.models.prompts import Prompts, resize
from keras_samplers.models.request import Request


def merge(
    parts: Iterable[tuple[np.ndarray, Result]], shape: tuple[int, int, int]
) -> Result:
    """One result of arrays `[B, N, T]`, from those of numbered prompts."""
    whole = Result(
        token_ids=np.zeros(shape, "int32"),
        lengths=np.zeros(shape[:2], "int32"),
        token_log_probs=np.zeros(shape, "float32"),
        scores=np.zeros(shape[:2], "float32"),
        finish_reasons=np.zeros(shape[:2], "int32"),
    )
    for numbers, part in parts:
        for name, x in vars(part).items():
            own = x[: len(numbers)]
            getattr(whole, name)[numbers] = (
                resize(own, shape[2]) if x.ndim == 3 else own
            )
    return whole


def warn_of_dead_ends(finish_reasons: np.ndarray) -> None:
    if len(dead := np.flatnonzero((finish_reasons == NO_TOKEN).any(axis=1))):
        warnings.warn(
            f"Sequences of the prompts {dead[:10].tolist()} ended early with no usable "
            "token: all were banned, or the model gave NaN.",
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


def _real(prompts: Prompts, result: Result) -> np.ndarray:
    """bool `[B, N, T]`: the tokens that are not padding."""
    places = np.arange(result.token_ids.shape[-1])
    real = (places >= prompts.lengths[:, None]) | resize(prompts.kept, len(places))
    return real[:, None] & _before(result.lengths, len(places))


def write(request: Request, result: Result, adapter: Adapter) -> Any:
    inputs, count = request.inputs, result.token_ids.shape[1]
    new = without_prompts(result, inputs.prompts)
    if request.strip_prompt:
        ids, real = new.token_ids, _before(new.lengths, request.length)
    else:
        ids, real = result.token_ids, _real(inputs.prompts, result)
    if inputs.form == "dict":
        arrays = adapter.write_dict(
            ids, real, None if request.strip_prompt else inputs.prompts
        )
        return {key: x[:, 0] if count == 1 else x for key, x in arrays.items()}
    places = list(np.ndindex(ids.shape[:2]))
    rows: list[Any] = [ids[i][real[i]].tolist() for i in places]
    if inputs.form == "text" and request.codec is not None:
        rows = request.codec.decode(rows)
        for row, i in enumerate(places):
            if request.stop_strings is not None and result.finish_reasons[i] == STOP:
                generated = new.token_ids[i][: new.lengths[i]].tolist()
                rows[row] = request.stop_strings.cut(rows[row], generated)
    if count > 1:
        rows = [rows[start : start + count] for start in range(0, len(rows), count)]
    return rows[0] if inputs.single else rows


def _before(lengths: np.ndarray, size: int) -> np.ndarray:
    return np.arange(size) < lengths[..., None]
