"""Answers a file of prompts, some batches at a time."""

import argparse
import collections
import dataclasses
import itertools
import json
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import keras_samplers as ks
from keras_samplers import _answers
from keras_samplers._arrays import to_numpy
from keras_samplers.cli import constraint_flags, records
from keras_samplers.cli.line_settings import Line
from keras_samplers.cli.loading import Loaded
from keras_samplers.cli.output_file import Output
from keras_samplers.cli.progress import Progress
from keras_samplers.cli.prompt_file import Prompt, Prompts

_MOST_NAMED = 6  # Of the prompts that are refused.
_MOST_BATCHES = 8  # In one call.

Numbered = list[tuple[int, Prompt]]


class Job:
    """A prompt's answer depends on its number, its settings and nothing else.

    Calls always begin at the same prompts, so that a resumed run also rounds its
    numbers as an unbroken one does.
    """

    def __init__(self, loaded: Loaded, args: argparse.Namespace) -> None:
        self._generator, self._lines, self._digests = loaded
        self._size = args.batch_size or self._lines.batch_size
        self._scores = args.scores
        self._seed = (
            args.seed if args.seed is not None else _seed(self._lines.default.sampler)
        )

    def run(self, prompts: Prompts, output: Output, progress: bool) -> None:
        settings, done = self._settings(), output.done
        output.check(settings)
        default = self._lines.default
        # A fault here is no line's.
        self._generator.stream([], **default.options, constraint=default.constraint)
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

    def _settings(self) -> dict[str, Any]:
        sampler, options = self._lines.default.sampler, self._lines.default.options
        seeded = self._lines.draws(sampler) or (self._seed and self._lines.any_draws)
        settings = {
            **self._digests(),
            **self._lines.describe(sampler),
            "seed": self._seed if seeded else None,
            **options,
            **constraint_flags.describe(self._lines.default.constraint),
            "scores": self._scores,
        }
        given = {k: x for k, x in settings.items() if x is not None and x is not False}
        return json.loads(json.dumps(given), parse_constant=str)  # A bias may be -inf.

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

    def _calls(self, batch: Numbered) -> list[Numbered]:
        """Splits a batch by what a call cannot take for each prompt."""
        parts = collections.defaultdict(list)
        for number, prompt in batch:
            line = self._lines.of(prompt)
            shared = line.options | {"max_new_tokens": _new_tokens(line) is None}
            count = self._lines.sequences_per_prompt(line.sampler)
            parts[json.dumps([shared, count, prompt.kind])].append((number, prompt))
        return list(parts.values())

    def _arguments(self, part: Numbered) -> dict[str, Any]:
        """Those of `Generator.decode`."""
        lines = [self._lines.of(prompt) for _, prompt in part]
        limits = [_new_tokens(line) for line in lines]
        return lines[0].options | {
            "inputs": [prompt.value for _, prompt in part],
            "sampler": [line.sampler for line in lines],
            "constraint": [line.constraint for line in lines],
            "max_new_tokens": None if None in limits else limits,
            "seed": [
                self._seed + (number << 32) if line.seed is None else line.seed
                for (number, _), line in zip(part, lines, strict=True)
            ],
            "batch_size": self._size,
            "verbose": False,
        }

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
        try:  # A stream checks its arguments at once, and this one is never read.
            self._generator.stream(**self._arguments(part))
        except (TypeError, ValueError) as error:
            place = part[0][1].place
            if len(part) == 1:
                yield place, re.sub("(prompt|conversation) 0", r"this \1", str(error))
            elif own := [x for one in part for x in self._faults([one])]:
                yield from own
            else:
                yield f"{place}, and the rest of its batch", str(error)

    def _answer(self, part: Numbered) -> list[dict[str, Any]]:
        arguments, generator = self._arguments(part), self._generator
        inputs, strip = arguments["inputs"], arguments["strip_prompt"]
        result = _arrays(generator.decode(**arguments | {"strip_prompt": False}))
        # For a seq2seq model, the answer follows the decoder's start and not the input.
        starts = _arrays(
            generator.decode(
                inputs, max_new_tokens=0, sampler=self._lines.cheapest, verbose=False
            )
        ).lengths[:, 0]
        places = list(np.ndindex(result.lengths.shape))
        spans = [slice(starts[i[0]], result.lengths[i]) for i in places]
        reasons = [ks.FinishReason(result.finish_reasons[i]) for i in places]
        answers = [
            _answers.Answer(
                result.token_ids[i][: span.start].tolist(),
                result.token_ids[i][span].tolist(),
                reason is ks.FinishReason.STOP,
            )
            for i, span, reason in zip(places, spans, reasons, strict=True)
        ]
        columns: dict[str, list[Any]] = {}
        if part[0][1].kind == "ids":
            columns["token_ids"] = [
                x.prompt * (not strip) + x.generated for x in answers
            ]
        else:
            columns["text"] = self._texts(answers, [i[0] for i in places], arguments)
        columns["finish_reason"] = [reason.name.lower() for reason in reasons]
        if self._scores:
            columns["score"] = [_number(x) for x in result.scores.flat]
            columns["token_log_probs"] = [
                [_number(x) for x in result.token_log_probs[i][span]]
                for i, span in zip(places, spans, strict=True)
            ]
        self._warn(part, result.finish_reasons)
        count = result.lengths.shape[1]
        return [
            {
                k: x[row] if count == 1 else x[row : row + count]
                for k, x in columns.items()
            }
            for row in range(0, len(places), count)
        ]

    def _warn(self, part: Numbered, reasons: np.ndarray) -> None:
        for (_, prompt), own in zip(part, reasons, strict=True):
            if ks.FinishReason.NO_TOKEN in own:
                message = "A sequence ended with no usable token."
            elif ks.FinishReason.LENGTH in own and self._lines.of(prompt).constraint:
                message = (
                    "A sequence reached its limit, and may not meet its constraint."
                )
            else:
                continue
            warnings.warn(f"{prompt.place}: {message}", stacklevel=1)

    def _texts(
        self, answers: list[_answers.Answer], rows: list[int], arguments: dict[str, Any]
    ) -> list[str]:
        """What `generate` would return. `rows` has the prompt of each answer."""
        generator, stops = self._generator, list(arguments["stop_strings"] or ())
        inputs, constraints = (
            [arguments[x][i] for i in rows] for x in ("inputs", "constraint")
        )
        # A text does not show the special tokens in a stop string.
        stops += generator.detokenize(generator.tokenize(stops)) if stops else []
        if isinstance(inputs[0], str):
            # An answer continues the input, unless that went to an encoder.
            own = zip(answers, inputs, generator.tokenize(inputs), strict=True)
            answers = [
                dataclasses.replace(x, prompt_text=text) if ids == x.prompt else x
                for x, text, ids in own
            ]
        else:
            answers = [dataclasses.replace(x, prompt=[]) for x in answers]
        answers = [
            x if constraint else dataclasses.replace(x, stop_strings=stops)
            for x, constraint in zip(answers, constraints, strict=True)
        ]
        if any(constraints):
            new = _answers.texts(answers, generator.detokenize, strip_prompt=True)
            checked = zip(answers, constraints, new, strict=True)
            if any(
                x.stopped and own and not own.matches(text) for x, own, text in checked
            ):
                # The tokenizer has tidied a text, which `generate` leaves as it is.
                found = generator.generate(**arguments)
                return np.array(found, object).ravel().tolist()
        return _answers.texts(answers, generator.detokenize, arguments["strip_prompt"])


def _new_tokens(line: Line) -> int | None:
    given = line.options["max_new_tokens"]
    return line.options["max_length"] if given is None else given


def _arrays(result: ks.Result) -> ks.Result:
    return ks.Result(**{k: to_numpy(x) for k, x in vars(result).items()})


def _number(x: float) -> float | None:
    return round(float(x), 5) if math.isfinite(x) else None  # JSON has no infinity.


def _seed(sampler: Any) -> int:
    """That of a saved sampler, or else 0: a job must be able to repeat itself."""
    if (seed := getattr(sampler, "seed", None)) is not None:
        return seed
    return _seed(base) if (base := getattr(sampler, "base_sampler", None)) else 0
