"""The job of `keras-samplers score`, for a file of prompts with continuations."""

import argparse
import collections
import json
import re
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras_samplers as ks
from keras_samplers.cli import model_files
from keras_samplers.cli.batches import BatchJob, NumberedPrompts
from keras_samplers.cli.files import fields, records
from keras_samplers.cli.files.fields import Prompt, PromptValue
from keras_samplers.cli.flags import chat_flags
from keras_samplers.settings.resolver import Values

CONTINUATION = "continuation"  # The name of its field in the output.
_DEFAULT_BATCH_SIZE = 32


def with_continuations(prompts: Iterable[Prompt], key: str | None) -> Iterator[Prompt]:
    """Each prompt, with its continuation as its second field, named `CONTINUATION`.

    Args:
        prompts: The records of the input.
        key: The value of `--continuation-key`.
    """
    keys = (key,) if key else (CONTINUATION, "completion")
    for prompt in prompts:
        try:
            pair_fields = _with_continuation_second(prompt.fields, keys)
        except ValueError as error:
            raise ValueError(f"{prompt.place}: {error}") from None
        yield Prompt(prompt.place, pair_fields)


def _with_continuation_second(
    record: dict[str, object], keys: Sequence[str]
) -> dict[str, object]:
    prompt_name, *other_names = record
    name = fields.find(other_names, keys)
    if name is None:
        raise ValueError(fields.missing_message(CONTINUATION, "field", keys, record))
    continuation = record[name]
    if not (isinstance(continuation, str) or fields.is_ids(continuation)):
        raise ValueError(
            "A continuation must be a text or a list of token ids. "
            f"Received: {name}={reprlib.repr(continuation)}"
        )
    pair = {prompt_name: record[prompt_name], CONTINUATION: continuation}
    others = {other: record[other] for other in other_names if other != name}
    return pair | fields.set_aside(others, [CONTINUATION])


class ScoreJob(BatchJob):
    """Scores the continuation of each prompt."""

    def __init__(self, generator: "ks.Generator", args: argparse.Namespace) -> None:
        self._generator = generator
        self._args = args
        self._batch_size = args.batch_size or _DEFAULT_BATCH_SIZE

    def _recorded_settings(self) -> dict[str, Any]:
        digest = model_files.weights_digest(self._generator)
        settings: dict[str, Any] = {"command": "score", "model": digest}
        if self._args.per_token:
            settings["per_token"] = True
        return settings

    def _groups(self, chunk: NumberedPrompts) -> list[NumberedPrompts]:
        groups = collections.defaultdict(list)
        for number, prompt in chunk:
            continuation_type = type(prompt.fields[CONTINUATION])
            chat = json.dumps(_chat_arguments(prompt))
            groups[prompt.kind, continuation_type, chat].append((number, prompt))
        return list(groups.values())

    def _check_group(self, group: NumberedPrompts) -> None:
        """Checks each side of the pairs alone, and scores only the doubtful pairs."""
        generator = self._generator
        prompts, continuations = _sides(group)
        chat = _chat_arguments(group[0][1])
        generator.score(prompts, [[]] * len(prompts), **chat)
        continuation_ids = generator.tokenize(continuations)
        tokenized_pairs = zip(
            generator.tokenize(prompts, **chat), continuation_ids, strict=True
        )
        lengths = [len(first) + len(second) for first, second in tokenized_pairs]
        doubtful = [lengths.index(max(lengths))]
        if isinstance(continuations[0], str):  # A tokenizer may drop all of a text.
            no_text = generator.tokenize("")
            doubtful += [i for i, ids in enumerate(continuation_ids) if ids == no_text]
        elif non_empty := [ids for ids in continuations if ids]:
            generator.score(non_empty, [[]] * len(non_empty))
        with warnings.catch_warnings(action="ignore"):
            generator.score(*_sides([group[i] for i in sorted(set(doubtful))]), **chat)

    def _answer_group(self, group: NumberedPrompts) -> list[dict[str, Any]]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            log_probs_by_pair = self._generator.score(
                *_sides(group),
                batch_size=self._args.batch_size,
                per_token=True,
                **_chat_arguments(group[0][1]),
            )
        for warning in caught:
            message = _with_places(str(warning.message), group)
            warnings.warn(message, warning.category, stacklevel=1)
        answers = []
        for log_probs in log_probs_by_pair:
            answer: dict[str, Any] = {"score": records.number(log_probs.sum())}
            if self._args.per_token:
                answer["token_log_probs"] = list(map(records.number, log_probs))
            answers.append(answer)
        return answers


def _chat_arguments(prompt: Prompt) -> Values:
    """Those of a line's fields that change how its conversation is rendered."""
    arguments = chat_flags.of_line(prompt)
    arguments.pop("tool_choice", None)
    return arguments


def _sides(group: NumberedPrompts) -> tuple[list[PromptValue], list[PromptValue]]:
    """The prompts and the continuations of `group`, as two lists."""
    prompts = [prompt.value for _, prompt in group]
    continuations = [prompt.fields[CONTINUATION] for _, prompt in group]
    return prompts, continuations


def _with_places(message: str, group: NumberedPrompts) -> str:
    """A warning of `score`, with the pairs' lines in place of their indices."""

    def places(match: re.Match[str]) -> str:
        prompts = [group[int(index)][1] for index in match[1].split(",")]
        return "; ".join(prompt.place for prompt in prompts)

    return re.sub(r"the pairs \[(.+?)\]", places, message)
