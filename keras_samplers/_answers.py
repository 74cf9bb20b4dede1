"""The texts of answers, from their ids. `Generator` and the command line share this."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Answer:
    prompt: list[int]  # The ids that the answer continues; none for a reply in a chat.
    generated: list[int]
    stopped: bool  # Whether its finish reason is `STOP`.
    stop_strings: Sequence[str] = ()
    prompt_text: str | None = None  # As the user gave it; by default, that of its ids.
    # Under a constraint, from `generated` to the bytes that were checked.
    spell: Callable[[list[int]], bytes] | None = None


def texts(
    answers: Sequence[Answer],
    detokenize: Callable[[list[list[int]]], list[str]],
    strip_prompt: bool,
) -> list[str]:
    """The text of each answer, which ends before a stop string that ended it.

    An answer is decoded after its prompt, since a tokenizer may drop a leading space.
    """
    wholes = detokenize([x.prompt + x.generated for x in answers])
    heads = detokenize([x.prompt for x in answers])
    cut = [i for i, x in enumerate(answers) if x.stopped and x.stop_strings]
    shorter = [answers[i].prompt + answers[i].generated[:-1] for i in cut]
    before_last = dict(zip(cut, detokenize(shorter) if cut else [], strict=True))
    found = []
    for i, (answer, whole, head) in enumerate(zip(answers, wholes, heads, strict=True)):
        start, end = shared_length(whole, head), len(whole)
        if i in before_last:  # Only a string that the last token completed stopped it.
            last = shared_length(whole, before_last[i])
            places = (
                whole.find(x, max(last - len(x) + 1, start))
                for x in answer.stop_strings
                if x
            )
            end = min((place for place in places if place >= 0), default=end)
        head = head if answer.prompt_text is None else answer.prompt_text
        new = whole[start:end]
        if answer.spell is not None:
            new = answer.spell(answer.generated).decode(errors="replace")
        found.append(("" if strip_prompt else head) + new)
    return found


def shared_length(*sequences: Any) -> int:
    """That of the beginning which all have in common."""
    return len(os.path.commonprefix(sequences))  # noqa: RUF071
