"""Takes a file's prompts some batches at a time, for any command."""

import abc
import itertools
import re
from collections.abc import Iterator
from typing import Any

from keras_samplers.cli.files import records
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.cli.files.output_file import Output
from keras_samplers.cli.files.prompt_file import Prompts
from keras_samplers.cli.progress import Progress

_MOST_NAMED = 6  # Of the prompts that are refused.
_MOST_BATCHES = 8  # In one call.

Numbered = list[tuple[int, Prompt]]


class BatchJob(abc.ABC):
    """A prompt's answer depends on its number, its settings and nothing else.

    Calls always begin at the same prompts, so that a resumed run also rounds its
    numbers as an unbroken one does.
    """

    _size: int  # Of a batch.

    @abc.abstractmethod
    def _settings(self) -> dict[str, Any]:
        """What the first line of the output says of the job."""

    @abc.abstractmethod
    def _calls(self, batch: Numbered) -> list[Numbered]:
        """Splits a batch by what a call cannot take for each prompt."""

    @abc.abstractmethod
    def _try(self, part: Numbered) -> None:
        """Raises what `_answer` would, at little cost."""

    @abc.abstractmethod
    def _answer(self, part: Numbered) -> list[dict[str, Any]]:
        """The fields to add to each prompt."""

    def run(self, prompts: Prompts, output: Output, progress: bool) -> None:
        settings, done = self._settings(), output.done
        output.check(settings)
        self._check(prompts, done)
        bar = Progress(len(prompts), done, progress)
        for batch in self._batches(prompts, done):
            answers: dict[int, Any] = {}
            for part in self._calls(batch):
                answers |= dict(zip(dict(part), self._answer(part), strict=True))
            lines = [
                records.line(prompt, answers[number], {} if number else settings)
                for number, prompt in batch
                if number >= done
            ]
            output.write(b"".join(lines))
            bar.add(len(lines))

    def _batches(self, prompts: Prompts, done: int) -> Iterator[Numbered]:
        """The prompts of each call, if it has one after the first `done`.

        Calls grow to several batches, among which a row that ends is refilled. The
        first are short, so that the first answers come soon.
        """
        remaining, size = enumerate(prompts), self._size
        while batch := list(itertools.islice(remaining, size)):
            if batch[-1][0] >= done:
                yield batch
            size = min(batch[-1][0] + 1, _MOST_BATCHES * self._size)

    def _check(self, prompts: Prompts, done: int) -> None:
        """So that a prompt which the model refuses does not end a job hours later."""
        parts = (
            x for batch in self._batches(prompts, done) for x in self._calls(batch)
        )
        found = (fault for part in parts for fault in self._faults(part))
        if not (faults := list(itertools.islice(found, _MOST_NAMED + 1))):
            return
        message = ": ".join(faults[0])
        if others := [place for place, _ in faults[1:_MOST_NAMED]]:
            more = ["and more"] * (len(faults) > _MOST_NAMED)
            message += f". Also refused: {'; '.join(others + more)}"
        raise ValueError(message)

    def _faults(self, part: Numbered) -> Iterator[tuple[str, str]]:
        """The place of each prompt that is refused, and why."""
        try:
            self._try(part)
        except (TypeError, ValueError) as error:
            place = part[0][1].place
            if len(part) == 1:
                yield (
                    place,
                    re.sub("(prompt|conversation|pair) 0", r"this \1", str(error)),
                )
            elif own := [x for one in part for x in self._faults([one])]:
                yield from own
            else:
                yield f"{place}, and the rest of its batch", str(error)
