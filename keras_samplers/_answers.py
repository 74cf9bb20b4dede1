"""The texts of answers, from their ids. `Generator` and the command line share this."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Answer(NamedTuple):
    prompt: list[int]
    generated: list[int]
    stopped: bool  # Whether its finish reason is `STOP`.


def texts(
    answers: Sequence[Answer],
    detokenize: Callable[[list[list[int]]], list[str]],
    stop_strings: Sequence[str],
    strip_prompt: bool,
) -> list[str]:
    """The text of each answer, which ends before a stop string that ended it.

    An answer is decoded after its prompt, since a tokenizer may drop a leading space.
    """
    whole = detokenize([x.prompt + x.generated for x in answers])
    if not (stop_strings or strip_prompt):
        return whole
    starts = _shared(whole, detokenize([x.prompt for x in answers]))
    ends = [len(text) for text in whole]
    if stop_strings:
        lasts = _shared(
            whole, detokenize([x.prompt + x.generated[:-1] for x in answers])
        )
        for i in (i for i, answer in enumerate(answers) if answer.stopped):
            # Only a string that the last token completed has stopped the row.
            found = (
                whole[i].find(x, max(lasts[i] - len(x) + 1, starts[i]))
                for x in stop_strings
            )
            ends[i] = min((place for place in found if place >= 0), default=ends[i])
    return [
        text[start if strip_prompt else 0 : end]
        for text, start, end in zip(whole, starts, ends, strict=True)
    ]


def _shared(texts: list[str], beginnings: list[str]) -> list[int]:
    pairs = zip(texts, beginnings, strict=True)
    return [len(os.path.commonprefix(pair)) for pair in pairs]  # noqa: RUF071
