"""Turns a run of partial results into pieces that join to the final answer."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_samplers.decoding.result import RUNNING, STOP, Result
from keras_samplers.models import results
from keras_samplers.models.call import Call
from keras_samplers.models.text import outputs
from keras_samplers.models.text.constrained import IncrementalBytes
from keras_samplers.models.text.incremental import IncrementalText
from keras_samplers.models.text.tokenizers import Tokenizer


def pieces(call: Call, found: Iterable[tuple[np.ndarray, Result]]) -> Iterator[Any]:
    """What each result so far adds. `found` has the numbers of its prompts, too."""
    tokenizer = call.tokenizer if call.inputs.form == "text" else None
    unsettled = tokenizer and tokenizer.unsettled(call.adapter.vocab_size)
    firsts, starts = np.cumsum(call.counts) - call.counts, call.prompts.lengths
    running: dict[int, _Sequence] = {}
    ended: set[int] = set()
    reasons = np.zeros((len(call.prompts), call.most_sequences), "int32")
    for numbers, result in found:
        reasons[numbers, : result.lengths.shape[1]] = result.finish_reasons
        new: list[Any] = ["" if tokenizer else [] for _ in range(call.counts.sum())]
        for row, n in np.ndindex(result.lengths.shape):
            number = numbers[row]
            if (i := firsts[number] + n) in ended:
                continue
            if i not in running:
                running[i] = _Sequence(call, number, tokenizer, unsettled)
            ids = result.token_ids[row, n, starts[number] : result.lengths[row, n]]
            if (reason := result.finish_reasons[row, n]) == RUNNING:
                new[i] = running[i].extend(ids)
            else:
                new[i] = running.pop(i).finish(ids, reason == STOP)
                ended.add(i)
        if any(new):
            yield outputs.nest(call, new)
    results.warn_of_early_ends(reasons, call)


class _Sequence:
    """The pieces of one answer: texts if there is a `tokenizer`, or else ids."""

    def __init__(
        self, call: Call, number: int, tokenizer: Tokenizer | None, unsettled: Any
    ) -> None:
        self._call, self._tokenizer = call, tokenizer
        self._answer = answer = outputs.answer(call, number, [], False)
        self._head = outputs.sequences(call, [answer])[0]
        self._text: IncrementalText | IncrementalBytes
        self._sent: list[Any] = []
        self._count = 0  # Of the generated tokens that it has seen.
        if tokenizer is not None and answer.spell is not None:
            self._text = IncrementalBytes(call.constraints[number])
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
        whole = outputs.sequences(self._call, [answer])[0]
        if self._tokenizer is not None and not whole.startswith("".join(self._sent)):
            warnings.warn(
                "The tokenizer has rewritten text that was already streamed, so the "
                "pieces differ from what `generate` returns.",
                stacklevel=3,
            )
        return whole[sum(map(len, self._sent)) :]
