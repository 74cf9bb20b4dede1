"""`generate` for a file of prompts."""

import argparse
import collections
import dataclasses
import json
import warnings
from typing import Any

import numpy as np

import keras_samplers as ks
from keras_samplers import _answers
from keras_samplers._arrays import to_numpy
from keras_samplers.cli import constraint_flags
from keras_samplers.cli.batches import BatchJob, Numbered
from keras_samplers.cli.files import records
from keras_samplers.cli.line_settings import Line
from keras_samplers.cli.loading import Loaded


class Job(BatchJob):
    """Generates an answer to each prompt."""

    def __init__(self, loaded: Loaded, args: argparse.Namespace) -> None:
        self._generator, self._lines, self._digests = loaded
        self._size = args.batch_size or self._lines.batch_size
        self._top = {"top_log_probs": args.top_log_probs} if args.top_log_probs else {}
        self._scores = args.scores or bool(self._top)
        self._seed = (
            args.seed if args.seed is not None else _seed(self._lines.default.sampler)
        )

        # A fault here is no line's.
        default = self._lines.default
        self._generator.stream([], **default.options, constraint=default.constraint)
        if self._top:
            self._generator.decode([], **self._top)

    def _try(self, part: Numbered) -> None:
        self._generator.stream(**self._arguments(part))  # It checks before it is read.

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
            **self._top,
        }
        given = {k: x for k, x in settings.items() if x is not None and x is not False}
        return json.loads(json.dumps(given), parse_constant=str)  # A bias may be -inf.

    def _calls(self, batch: Numbered) -> list[Numbered]:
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

    def _answer(self, part: Numbered) -> list[dict[str, Any]]:
        arguments, generator = self._arguments(part), self._generator
        inputs, strip = arguments["inputs"], arguments["strip_prompt"]
        result = generator.decode(**arguments | {"strip_prompt": False}, **self._top)
        result = ks.Result(**{name: to_numpy(x) for name, x in vars(result).items()})
        # For a seq2seq model, the answer follows the decoder's start and not the input.
        starts = to_numpy(
            generator.decode(
                inputs, max_new_tokens=0, sampler=self._lines.cheapest, verbose=False
            ).lengths
        )[:, 0]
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
            columns["score"] = [records.number(x) for x in result.scores.flat]
            columns["token_log_probs"] = [
                [records.number(x) for x in result.token_log_probs[i][span]]
                for i, span in zip(places, spans, strict=True)
            ]
        if self._top:
            own = [(*i, span) for i, span in zip(places, spans, strict=True)]
            columns |= self._likeliest(result, own, "text" in columns)
        self._warn(part, result.finish_reasons)
        count = result.lengths.shape[1]
        return [
            {
                k: x[row] if count == 1 else x[row : row + count]
                for k, x in columns.items()
            }
            for row in range(0, len(places), count)
        ]

    def _likeliest(self, result: Any, spans: list[Any], text: bool) -> dict[str, Any]:
        ids = [result.top_token_ids[span] for span in spans]
        columns = {"top_token_ids": [x.tolist() for x in ids]}
        if text:
            spell = self._generator.detokenize
            columns["top_tokens"] = [[spell(x[:, None]) for x in own] for own in ids]
        columns["top_log_probs"] = [
            [list(map(records.number, x)) for x in result.top_log_probs[span]]
            for span in spans
        ]
        return columns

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


def _seed(sampler: Any) -> int:
    """That of a saved sampler, or else 0: a job must be able to repeat itself."""
    if (seed := getattr(sampler, "seed", None)) is not None:
        return seed
    return _seed(base) if (base := getattr(sampler, "base_sampler", None)) else 0
