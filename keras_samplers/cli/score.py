"""`score` for a file of prompts, each with a continuation."""

import argparse
import collections
import re
import reprlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from keras_samplers.cli.batches import BatchJob, Numbered
from keras_samplers.cli.files import fields, records
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.cli.loading import digest

FIELD = "continuation"
_PAIRS = 32


def with_continuations(prompts: Iterable[Prompt], key: str | None) -> Iterator[Prompt]:
    """Each with its continuation in the field `FIELD`, after the prompt."""
    keys = (key,) if key else (FIELD, "completion")
    for place, given in prompts:
        first, *names = given
        try:
            if (name := fields.find(names, keys)) is None:
                raise ValueError(fields.missing(FIELD, "field", keys, given))
            if not (isinstance(given[name], str) or fields.is_ids(given[name])):
                raise ValueError(
                    "A continuation must be a text or a list of token ids. "
                    f"Received: {name}={reprlib.repr(given[name])}"
                )
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        others = fields.set_aside({x: given[x] for x in names if x != name}, [FIELD])
        yield Prompt(place, {first: given[first], FIELD: given[name]} | others)


class ScoreJob(BatchJob):
    def __init__(self, generator: Any, args: argparse.Namespace) -> None:
        self._generator = generator
        self._args, self._size = args, args.batch_size or _PAIRS

    def _settings(self) -> dict[str, Any]:
        settings = {"command": "score", "model": digest(self._generator)}
        return settings | ({"per_token": True} if self._args.per_token else {})

    def _calls(self, batch: Numbered) -> list[Numbered]:
        parts = collections.defaultdict(list)
        for number, prompt in batch:
            parts[prompt.kind, type(prompt.fields[FIELD])].append((number, prompt))
        return list(parts.values())

    def _try(self, part: Numbered) -> None:
        """Reads each side alone, and scores only the longest pair."""
        generator, (prompts, endings) = self._generator, _columns(part)
        generator.score(prompts, [[]] * len(part))
        if filled := [x for x in endings if x]:
            generator.score(filled, [[]] * len(filled))
        sides = zip(*map(generator.tokenize, (prompts, endings)), strict=True)
        sizes = [len(x) + len(y) for x, y in sides]
        with warnings.catch_warnings(action="ignore"):
            generator.score(*_columns([part[sizes.index(max(sizes))]]))

    def _answer(self, part: Numbered) -> list[dict[str, Any]]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = self._generator.score(
                *_columns(part), batch_size=self._args.batch_size, per_token=True
            )

        def places(numbers: re.Match[str]) -> str:
            return "; ".join(part[int(i)][1].place for i in numbers[1].split(","))

        for warning in caught:
            text = re.sub(r"the pairs \[(.+?)\]", places, str(warning.message))
            warnings.warn(text, warning.category, stacklevel=1)
        answers: list[dict[str, Any]] = []
        for own in found:
            answers.append({"score": records.number(own.sum())})
            if self._args.per_token:
                answers[-1]["token_log_probs"] = list(map(records.number, own))
        return answers


def _columns(part: Numbered) -> tuple[list[Any], list[Any]]:
    return [x.value for _, x in part], [x.fields[FIELD] for _, x in part]
