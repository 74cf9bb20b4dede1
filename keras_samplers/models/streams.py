"""Runs a request so that its results come token by token."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_samplers.decoding.result import RUNNING, Result
from keras_samplers.models import scheduler
from keras_samplers.models.request import Request
from keras_samplers.models.text import streaming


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
    return streaming.pieces(request, _results(request, groups))


def _results(
    request: Request, groups: list[scheduler.Group]
) -> Iterator[tuple[np.ndarray, Result]]:
    """The numbers of some prompts and their result so far, after each token."""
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
                yield numbers, result
