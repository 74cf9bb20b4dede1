"""Turns a run of partial results into pieces that join to the final answer."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_samplers.decoding.result import RUNNING, Result
from keras_samplers.models import outputs
from keras_samplers.models.request import Request


def by_token(results: Iterable[Result], prompt_lengths: np.ndarray) -> Iterator[Result]:
    """Fills in the results between those that are several tokens apart."""
    shown = prompt_lengths[:, None]
    for result in results:
        while (behind := shown + 1 < result.lengths).any():
            shown = np.minimum(shown + 1, result.lengths)
            reasons = np.where(behind, RUNNING, result.finish_reasons)
            yield dataclasses.replace(result, lengths=shown, finish_reasons=reasons)
        shown = result.lengths
        yield result


def pieces(
    request: Request, count: int, results: Iterable[tuple[np.ndarray, Result]]
) -> Iterator[Any]:
    """What is new after each of `results`, which are those of numbered prompts.

    `count` is the number of sequences for each prompt.
    """
    empty: Any = "" if request.inputs.form == "text" else []
    sent = [0] * (len(request.prompts) * count)
    strings = request.stop_strings.strings if request.stop_strings else ()
    for numbers, result in results:
        new = [empty[:] for _ in sent]
        rows = outputs.sequences(request, request.prompts.take(numbers), result)
        places = (numbers[:, None] * count + np.arange(count)).ravel()
        for i, row, reason in zip(
            places, rows, result.finish_reasons.ravel(), strict=True
        ):
            if reason == RUNNING and isinstance(row, str):
                row = _settled(row, strings)
            new[i] = row[sent[i] :]
            sent[i] += len(new[i])
        if any(new):
            yield outputs.nest(new, count, request.inputs.single)


def _settled(text: str, stop_strings: Sequence[str]) -> str:
    """`text` without half a character, or the start of a stop string, at its end."""
    text = text.rstrip("\ufffd")
    held = (n for s in stop_strings for n in range(1, len(s)) if text.endswith(s[:n]))
    return text[: len(text) - max(held, default=0)]
