"""Answers a file of prompts, a batch at a time. Importing this starts Keras."""

import argparse
import hashlib
import itertools
import json
import math
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_samplers._command import records
from keras_samplers._command.output_file import Output
from keras_samplers._command.progress import Progress
from keras_samplers._command.prompt_file import Prompt, Prompts
from keras_samplers.decoding.result import FinishReason
from keras_samplers.models import batching, outputs
from keras_samplers.models.generator import Generator
from keras_samplers.models.request import Request
from keras_samplers.samplers.sampler import Sampler

# They change how the answers are computed, not what they are.
_MEANS = ("jit_compile", "run_eagerly", "batch_beams", "seed")
_MOST_NAMED = 6  # Of the prompts that are refused.


class Job:
    """A prompt's answer depends on its number, the settings and nothing else.

    Batches always begin at the same prompts, so that a resumed run also rounds its
    numbers as an unbroken one does.
    """

    def __init__(self, generator: Generator, args: argparse.Namespace) -> None:
        self._generator = generator
        self._pipeline = generator._pipeline()
        self._method = self._pipeline.engine.method
        self._size = args.batch_size or batching.default_size(self._method)
        self._scores = args.scores
        self._seed = args.seed if args.seed is not None else _seed(generator.sampler)
        names = ("max_length", "max_new_tokens", "stop_strings", "strip_prompt")
        self._options = {name: getattr(args, name) for name in names}

    def run(self, prompts: Prompts, output: Output, progress: bool) -> None:
        settings, done = self._settings(), output.done
        output.check(settings)
        self._request(0, [])  # A fault here is no line's.
        self._check(prompts, done)
        bar = Progress(len(prompts), done, progress)
        for first, batch in self._batches(prompts, done):
            answers = zip(batch, self._answers(first, batch), strict=True)
            lines = [
                records.line(prompt, answer, {} if number else settings)
                for number, (prompt, answer) in enumerate(answers, first)
                if number >= done
            ]
            output.write(b"".join(lines))
            bar.add(len(lines))

    def _settings(self) -> dict[str, Any]:
        generator = self._generator
        settings = {
            "model": _digest(generator.model),
            "draft_model": _digest(generator._decoding.draft),
            **_describe(generator.sampler),
            "seed": self._seed if self._method.draws else None,
            **self._options,
            "scores": self._scores,
        }
        given = {k: x for k, x in settings.items() if x is not None and x is not False}
        return json.loads(json.dumps(given), parse_constant=str)  # A bias may be -inf.

    def _batches(
        self, prompts: Prompts, done: int
    ) -> Iterator[tuple[int, list[Prompt]]]:
        """Those that hold a prompt after the first `done`, each after its number."""
        remaining = iter(prompts)
        for first in range(0, len(prompts), self._size):
            batch = list(itertools.islice(remaining, self._size))
            if first + len(batch) > done:
                yield first, batch

    def _request(self, first: int, batch: list[Prompt]) -> Request:
        return self._generator._request(
            inputs=[prompt.fields["prompt"] for prompt in batch],
            seed=[self._seed + ((first + i) << 32) for i in range(len(batch))],
            stop_token_ids="auto",
            batch_size=self._size,
            verbose=False,
            **self._options,
        )

    def _check(self, prompts: Prompts, done: int) -> None:
        """So that a prompt which the model refuses does not end a job hours later."""
        found = (x for at in self._batches(prompts, done) for x in self._faults(*at))
        if not (faults := list(itertools.islice(found, _MOST_NAMED + 1))):
            return
        message = ": ".join(faults[0])
        if others := [place for place, _ in faults[1:_MOST_NAMED]]:
            more = ["and more"] * (len(faults) > _MOST_NAMED)
            message += f". Also refused: {'; '.join(others + more)}"
        raise ValueError(message)

    def _faults(self, first: int, batch: list[Prompt]) -> Iterator[tuple[str, str]]:
        """The place of each prompt that is refused, and why."""
        try:
            self._pipeline.check_memory(self._request(first, batch))
        except (TypeError, ValueError) as error:
            if len(batch) == 1:
                yield batch[0].place, str(error).replace("prompt 0", "this prompt")
            elif own := [x for one in batch for x in self._faults(first, [one])]:
                yield from own
            else:
                yield f"{batch[0].place}, and the rest of its batch", str(error)

    def _answers(self, first: int, batch: list[Prompt]) -> list[dict[str, Any]]:
        request = self._request(first, batch)
        result = self._pipeline.whole(request, detailed=self._scores)
        for row in outputs.dead_ends(result.finish_reasons):
            warnings.warn(
                f"{batch[row].place}: A sequence ended with no usable token.",
                stacklevel=1,
            )
        key = "text" if request.inputs.form == "text" else "token_ids"
        columns = {
            key: outputs.sequences(request, request.prompts, result),
            "finish_reason": [
                FinishReason(x).name.lower() for x in result.finish_reasons.flat
            ],
        }
        if self._scores:
            new = outputs.without_prompts(result, request.prompts)
            columns["score"] = [_number(x) for x in new.scores.flat]
            columns["token_log_probs"] = [
                [_number(x) for x in new.token_log_probs[i][: new.lengths[i]]]
                for i in np.ndindex(new.lengths.shape)
            ]
        count = self._method.returned
        nested = {k: outputs.nest(x, count, False) for k, x in columns.items()}
        return [{k: x[row] for k, x in nested.items()} for row in range(len(batch))]


def _number(x: float) -> float | None:
    return round(float(x), 5) if math.isfinite(x) else None  # JSON has no infinity.


def _seed(sampler: Sampler | None) -> int:
    """That of a saved sampler, or else 0: a job must be able to repeat itself."""
    if (seed := getattr(sampler, "seed", None)) is not None:
        return seed
    return _seed(base) if (base := getattr(sampler, "base_sampler", None)) else 0


def _describe(sampler: Sampler) -> dict[str, Any]:
    config = sampler.get_config()
    changed = {k: config[k] for k in sampler._changed() if k not in _MEANS}
    if changed.pop("base_sampler", None):
        base = _describe(sampler.base_sampler)
        changed |= {f"base_{name}": value for name, value in base.items()}
    return {"sampler": type(sampler).__name__} | changed


def _digest(model: keras.Model | None) -> str | None:
    """Knows a model by its weights, wherever it is stored, in whichever order."""
    if model is None:
        return None
    digests = sorted(
        hashlib.sha256(np.ascontiguousarray(weight.numpy()).view("uint8").data).digest()
        for weight in model.weights
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
