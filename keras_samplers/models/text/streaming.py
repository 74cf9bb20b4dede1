"""Turns a run of partial results into pieces that join to the final answer."""

import collections
import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_samplers.decoding.result import RUNNING, STOP, Result
from keras_samplers.models import results, scheduler
from keras_samplers.models.request import Request
from keras_samplers.models.text import outputs
from keras_samplers.models.text.constrained import IncrementalBytes
from keras_samplers.models.text.incremental import IncrementalText
from keras_samplers.models.text.tokenizers import Tokenizer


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
    results.warn_of_early_ends(reasons, request)


def _pieces(
    request: Request, found: Iterable[tuple[np.ndarray, Result]]
) -> Iterator[Any]:
    """What is new after each of the results."""
    tokenizer = request.setup.tokenizer if request.inputs.form == "text" else None
    unsettled = tokenizer and tokenizer.unsettled(request.adapter.vocab_size)
    firsts, starts = np.cumsum(request.counts) - request.counts, request.prompts.lengths
    running: dict[int, _Sequence] = {}
    ended: set[int] = set()
    for numbers, result in found:
        new: list[Any] = ["" if tokenizer else [] for _ in range(request.counts.sum())]
        for row, n in np.ndindex(result.lengths.shape):
            number = numbers[row]
            if (i := firsts[number] + n) in ended:
                continue
            if i not in running:
                running[i] = _Sequence(request, number, tokenizer, unsettled)
            ids = result.token_ids[row, n, starts[number] : result.lengths[row, n]]
            if (reason := result.finish_reasons[row, n]) == RUNNING:
                new[i] = running[i].extend(ids)
            else:
                new[i] = running.pop(i).finish(ids, reason == STOP)
                ended.add(i)
        if any(new):
            yield outputs.nest(request, new)


class _Sequence:
    """The pieces of one answer: texts if there is a `tokenizer`, or else ids."""

    def __init__(
        self, request: Request, number: int, tokenizer: Tokenizer | None, unsettled: Any
    ) -> None:
        self._request, self._tokenizer = request, tokenizer
        self._answer = answer = outputs.answer(request, number, [], False)
        self._head = outputs.sequences(request, [answer])[0]
        self._text: IncrementalText | IncrementalBytes
        self._sent: list[Any] = []
        self._count = 0  # Of the generated tokens that it has seen.
        if tokenizer is not None and answer.spell is not None:
            self._text = IncrementalBytes(request.constraints[number])
        elif tokenizer is not None:
            held = (*unsettled.beginnings_of, *answer.stop_strings)
            self._text = IncrementalText(
                lambda ids: tokenizer.decode([ids])[0],
                unsettled._replace(beginnings_of=held),
                [*filter(tokenizer.has_text, answer.prompt)],
            )

    def extend(self, generated: np.ndarray) -> Any:
        """The piece that `generated`, all tokens so far, adds for certain."""
        piece = generated[self._count :].tolist()
        if self._tokenizer is not None:
            piece = self._text.extend([*filter(self._tokenizer.has_text, piece)])
        piece = piece if self._sent else self._head + piece
        self._count = len(generated)
        self._sent.append(piece[:])
        return piece

    def finish(self, generated: np.ndarray, stopped: bool) -> Any:
        """The rest of what `generate` would return."""
        answer = dataclasses.replace(
            self._answer, generated=generated.tolist(), stopped=stopped
        )
        whole = outputs.sequences(self._request, [answer])[0]
        if self._tokenizer is not None and not whole.startswith("".join(self._sent)):
            warnings.warn(
                "The tokenizer has rewritten text that was already streamed, so the "
                "pieces differ from what `generate` returns.",
                stacklevel=3,
            )
        return whole[sum(map(len, self._sent)) :]
