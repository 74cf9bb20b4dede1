"""`generate` for a file of prompts."""

import argparse
import collections
import json
import warnings
from typing import Any

import keras_samplers as ks
from keras_samplers.calls.details import ExtendedAnswer, ExtraDetails
from keras_samplers.cli.batches import BatchJob, NumberedPrompts
from keras_samplers.cli.files import records
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.cli.flags import chat_flags, constraint_flags
from keras_samplers.cli.line_settings import Line
from keras_samplers.cli.loading import LoadedModel


class GenerateJob(BatchJob):
    """Generates an answer to each prompt."""

    def __init__(self, loaded: LoadedModel, args: argparse.Namespace) -> None:
        self._generator, self._lines, self._digests = loaded
        default = self._lines.default
        self._batch_size = args.batch_size or self._lines.batch_size
        self._details = ExtraDetails(args.top_log_probs or None)
        self._scores = args.scores or bool(args.top_log_probs)
        self._seed = _saved_seed(default.sampler) if args.seed is None else args.seed
        # A call without prompts checks the flags, so that no line gets their blame.
        self._generator.stream(
            [],
            **default.options,
            **default.chat,
            constraint=default.constraint,
            details=self._details,
        )

    def _check_group(self, group: NumberedPrompts) -> None:
        self._generator.stream(**self._arguments(group))  # It checks before it is read.

    def _recorded_settings(self) -> dict[str, Any]:
        default = self._lines.default
        seed_matters = self._lines.draws(default.sampler) or (
            self._seed and self._lines.any_draws
        )
        settings = {
            **self._digests(),
            **self._lines.describe(default.sampler),
            "seed": self._seed if seed_matters else None,
            **default.options,
            **constraint_flags.describe(default.constraint),
            "scores": self._scores,
            "top_log_probs": self._details.top_log_probs,
        }
        in_use = {
            name: value
            for name, value in settings.items()
            if value is not None and value is not False
        } | chat_flags.describe(default.chat)
        return json.loads(json.dumps(in_use), parse_constant=str)  # A bias may be -inf.

    def _groups(self, chunk: NumberedPrompts) -> list[NumberedPrompts]:
        groups = collections.defaultdict(list)
        for number, prompt in chunk:
            line = self._lines.of(prompt)
            shared = line.options | line.chat
            shared["max_new_tokens"] = _token_limit(line) is None
            count = self._lines.sequences_per_prompt(line.sampler)
            groups[json.dumps([shared, count, prompt.kind])].append((number, prompt))
        return list(groups.values())

    def _arguments(self, group: NumberedPrompts) -> dict[str, Any]:
        """The arguments of `generate` for these prompts."""
        lines = [self._lines.of(prompt) for _, prompt in group]
        limits = [_token_limit(line) for line in lines]
        return (
            lines[0].options
            | lines[0].chat
            | {
                "inputs": [prompt.value for _, prompt in group],
                "sampler": [line.sampler for line in lines],
                "constraint": [line.constraint for line in lines],
                "max_new_tokens": None if None in limits else limits,
                "seed": [
                    self._seed + (number << 32) if line.seed is None else line.seed
                    for (number, _), line in zip(group, lines, strict=True)
                ],
                "batch_size": self._batch_size,
                "verbose": False,
                "details": self._details,
            }
        )

    def _answer_group(self, group: NumberedPrompts) -> list[dict[str, Any]]:
        generated = self._generator.generate(**self._arguments(group))
        lines = []
        for (_, prompt), answers in zip(group, generated, strict=True):
            if isinstance(answers, list):  # Several sequences make each field a list.
                each = [self._fields(prompt, answer) for answer in answers]
                lines.append({name: [x[name] for x in each] for name in each[0]})
                self._warn(prompt, answers)
            else:
                lines.append(self._fields(prompt, answers))
                self._warn(prompt, [answers])
        return lines

    def _fields(self, prompt: Prompt, answer: ExtendedAnswer) -> dict[str, Any]:
        """What a line of the output says of one sequence."""
        assert answer.finish_reason is not None
        is_text = prompt.kind != "ids"
        fields: dict[str, Any] = {
            "text" if is_text else "token_ids": answer.sequence,
            "finish_reason": answer.finish_reason.name.lower(),
        }
        if self._splits_reply(prompt):
            fields["text"] = answer.text
            fields["reasoning"] = answer.reasoning
            fields["tool_calls"] = answer.tool_calls
        if self._scores:
            fields["score"] = records.number(answer.score)
            fields["token_log_probs"] = _rounded(answer.token_log_probs)
        if answer.top_token_ids is None or answer.top_log_probs is None:
            return fields
        fields["top_token_ids"] = answer.top_token_ids
        if answer.top_tokens is not None:
            fields["top_tokens"] = answer.top_tokens
        fields["top_log_probs"] = [_rounded(step) for step in answer.top_log_probs]
        return fields

    def _splits_reply(self, prompt: Prompt) -> bool:
        """Whether the line's thought and calls get fields of their own."""
        chat = self._lines.of(prompt).chat
        tools = chat.get("tools", getattr(self._generator, "tools", None))
        return prompt.kind == "messages" and bool(
            tools or "chat_template_kwargs" in chat
        )

    def _warn(self, prompt: Prompt, answers: list[ExtendedAnswer]) -> None:
        """Names the line of a prompt whose answer is incomplete."""
        reasons = {answer.finish_reason for answer in answers}
        if ks.FinishReason.NO_TOKEN in reasons:
            message = "A sequence ended with no usable token."
        elif ks.FinishReason.LENGTH in reasons and self._lines.of(prompt).constraint:
            message = "A sequence reached its limit, and may not meet its constraint."
        else:
            return
        warnings.warn(f"{prompt.place}: {message}", stacklevel=1)


def _rounded(log_probs: list[float]) -> list[float | None]:
    return [records.number(log_prob) for log_prob in log_probs]


def _token_limit(line: Line) -> int | None:
    """A line's `max_new_tokens`. Its `max_length` serves as well, as an upper bound."""
    max_new_tokens = line.options["max_new_tokens"]
    return line.options["max_length"] if max_new_tokens is None else max_new_tokens


def _saved_seed(sampler: object) -> int:
    """The seed of a saved sampler, or else 0: a job must be able to repeat itself."""
    if (seed := getattr(sampler, "seed", None)) is not None:
        return seed
    base_sampler = getattr(sampler, "base_sampler", None)
    return _saved_seed(base_sampler) if base_sampler else 0
