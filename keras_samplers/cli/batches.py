"""Runs a job over a file of prompts, a few batches at a time, for any command."""

import abc
import argparse
import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TextIO, TypeAlias

from keras_samplers.cli.files import output_file, records
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.cli.files.output_file import JsonLinesOutput
from keras_samplers.cli.files.prompt_file import PromptStore
from keras_samplers.cli.progress import ProgressReport

_MAX_REFUSALS_NAMED = 6
_MAX_BATCHES_IN_A_CHUNK = 8

# Prompts, each with its number in the input, counted from 0.
NumberedPrompts: TypeAlias = list[tuple[int, Prompt]]


class _Refusal(NamedTuple):
    """A prompt that the model cannot take."""

    place: str
    reason: str


class BatchJob(abc.ABC):
    """Answers prompts in chunks, and writes each chunk before it starts the next.

    A prompt's answer depends on its number, its settings and nothing else. Chunks
    always begin at the same prompts, so that a resumed run also rounds its numbers as
    an unbroken run does.
    """

    _batch_size: int  # The number of prompts in a batch.

    @abc.abstractmethod
    def _recorded_settings(self) -> dict[str, Any]:
        """The job's settings, as the first line of the output records them."""

    @abc.abstractmethod
    def _groups(self, chunk: NumberedPrompts) -> list[NumberedPrompts]:
        """Splits a chunk into groups of prompts that can share a call of the model."""

    @abc.abstractmethod
    def _check_group(self, group: NumberedPrompts) -> None:
        """Raises any error that `_answer_group` would, at little cost."""

    @abc.abstractmethod
    def _answer_group(self, group: NumberedPrompts) -> list[dict[str, Any]]:
        """For each prompt, the fields of its answer."""

    def run(
        self, prompts: PromptStore, output: JsonLinesOutput, show_progress: bool
    ) -> None:
        """Answers the prompts that `output` has no answer to yet."""
        settings = self._recorded_settings()
        num_answered = output.num_answered
        output.check_settings(settings)
        self._check_prompts(prompts, num_answered)
        progress = ProgressReport(len(prompts), num_answered, show_progress)
        for chunk in self._chunks(prompts, num_answered):
            answers: dict[int, dict[str, Any]] = {}
            for group in self._groups(chunk):
                numbers = [number for number, _ in group]
                answers.update(zip(numbers, self._answer_group(group), strict=True))
            lines = [
                records.line(prompt, answers[number], settings if number == 0 else {})
                for number, prompt in chunk
                if number >= num_answered
            ]
            output.write(b"".join(lines))
            progress.add(len(lines))

    def _chunks(
        self, prompts: PromptStore, num_answered: int
    ) -> Iterator[NumberedPrompts]:
        """Each chunk that has a prompt beyond the first `num_answered`.

        Chunks grow to several batches, within which a row that ends is refilled. The
        first ones are short, so that the first answers come soon.
        """
        remaining = enumerate(prompts)
        chunk_size = self._batch_size
        while chunk := list(itertools.islice(remaining, chunk_size)):
            num_read = chunk[-1][0] + 1
            if num_read > num_answered:
                yield chunk
            chunk_size = min(num_read, _MAX_BATCHES_IN_A_CHUNK * self._batch_size)

    def _check_prompts(self, prompts: PromptStore, num_answered: int) -> None:
        """Raises now for prompts that the model would refuse, and not hours later."""
        all_refusals = (
            refusal
            for chunk in self._chunks(prompts, num_answered)
            for group in self._groups(chunk)
            for refusal in self._refusals(group)
        )
        refusals = list(itertools.islice(all_refusals, _MAX_REFUSALS_NAMED + 1))
        if not refusals:
            return
        message = f"{refusals[0].place}: {refusals[0].reason}"
        others = [refusal.place for refusal in refusals[1:_MAX_REFUSALS_NAMED]]
        if len(refusals) > _MAX_REFUSALS_NAMED:
            others.append("and more")
        if others:
            message += f". Also refused: {'; '.join(others)}"
        raise ValueError(message)

    def _refusals(self, group: NumberedPrompts) -> list[_Refusal]:
        """The prompts of `group` that are refused alone, or else the whole group."""
        try:
            self._check_group(group)
        except (TypeError, ValueError) as error:
            reason = str(error)
        else:
            return []
        _, first_prompt = group[0]
        if len(group) == 1:
            reason = re.sub("(prompt|conversation|pair) 0", r"this \1", reason)
            return [_Refusal(first_prompt.place, reason)]
        refusals = [refusal for one in group for refusal in self._refusals([one])]
        whole_group = f"{first_prompt.place}, and the rest of its batch"
        return refusals or [_Refusal(whole_group, reason)]


def run_job(
    make_job: Callable[[PromptStore], BatchJob],
    prompts: Iterable[Prompt],
    args: argparse.Namespace,
    stdout: TextIO,
) -> None:
    """Reads all the prompts and opens the output, and only then makes and runs the job.

    Args:
        make_job: Takes the prompts, loads the model, and returns the job.
        prompts: The input, which is read once.
        args: The flags, with those of `flags/file_flags.py`.
        stdout: Where to write if there is no `--output`.
    """
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(contextlib.closing(PromptStore(prompts)))
        if args.output in (None, "-"):
            output = JsonLinesOutput(stdout.buffer)
            # On a terminal, the answers themselves show the progress.
            show_progress = not stdout.isatty()
        else:
            output = stack.enter_context(
                output_file.opened(args.output, store, args.resume, args.overwrite)
            )
            show_progress = True
        if args.progress is not None:
            show_progress = args.progress
        make_job(store).run(store, output, show_progress)
