"""Turns a run of partial results into pieces that join to the final answer."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_samplers.decoding.result import RUNNING, Result
from keras_samplers.models import results, scheduler
from keras_samplers.models.request import Request
from keras_samplers.models.text import outputs


def _by_token(stages: Iterable[Result], prompt_lengths: np.ndarray) -> Iterator[Result]:
    """Fills in the results between those that are several tokens apart."""
    shown = prompt_lengths[:, None]
    for result in stages:
        while (behind := shown + 1 < result.lengths).any():
            shown = np.minimum(shown + 1, result.lengths)
            reasons = np.where(behind, RUNNING, result.finish_reasons)
            yield dataclasses.replace(result, lengths=shown, finish_reasons=reasons)
        shown = result.lengths
        yield result


def stream(request: Request) -> Iterator[Any]:
    """What `Generator.stream` returns. A batch that cannot fit is refused at once."""
    if request.inputs.form == "dict":
        raise TypeError(
            "`stream` takes text or lists of ids. Received: inputs=a dict of arrays"
        )
    groups = scheduler.groups(request, with_log_probs=False)
    for group in groups:
        for scheduled in group.batches():
            group.runner.plan(scheduled)
    return _pieces(request, _results(request, groups))


def _results(
    request: Request, groups: list[scheduler.Group]
) -> Iterator[tuple[np.ndarray, Result]]:
    """The numbers of some prompts and their result so far, after each token."""
    reasons = np.zeros((len(request.prompts), request.most_sequences), "int32")
    for group in groups:
        config = group.runner.config
        for scheduled in group.batches():
            numbers = scheduled.numbers
            stages = group.runner.stages(scheduled, live=not config.revises)
            if config.revises:
                stages = iter(collections.deque(stages, maxlen=1))
            elif not config.speculates:
                stages = _by_token(stages, request.prompts.lengths[numbers])
            for result in stages:
                reasons[numbers, : config.num_return_sequences] = result.finish_reasons
                yield numbers, result
    results.warn_of_early_ends(reasons, request.limits)


def _pieces(
    request: Request, found: Iterable[tuple[np.ndarray, Result]]
) -> Iterator[Any]:
    """What is new after each of the results."""
    empty: Any = "" if request.inputs.form == "text" else []
    firsts = np.cumsum(request.counts) - request.counts
    sent = [0] * int(request.counts.sum())
    for numbers, result in found:
        new = [empty[:] for _ in sent]
        rows = outputs.sequences(request, outputs.answers(request, numbers, result))
        places = (firsts[numbers, None] + np.arange(result.lengths.shape[1])).ravel()
        for i, row, reason in zip(
            places, rows, result.finish_reasons.ravel(), strict=True
        ):
            if reason == RUNNING and isinstance(row, str):
                row = _settled(row, request.stop_strings)
            new[i] = row[sent[i] :]
            sent[i] += len(new[i])
        if any(new):
            yield outputs.nest(request, new)


def _settled(text: str, stop_strings: Sequence[str]) -> str:
    """`text` without half a character, or the start of a stop string, at its end."""
    text = text.rstrip("\ufffd")
    held = (n for s in stop_strings for n in range(1, len(s)) if text.endswith(s[:n]))
    return text[: len(text) - max(held, default=0)]
