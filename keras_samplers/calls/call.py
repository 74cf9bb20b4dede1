"""`Call`: the checked arguments of one call of `generate`, `decode` or `stream`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_samplers.arguments import checks
from keras_samplers.calls.details import ExtraDetails
from keras_samplers.text import lengths, prompt_checks
from keras_samplers.text.chat.shown_tokens import MarkingDetokenizer
from keras_samplers.text.generate_inputs import Inputs
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_batch import (
    SOURCE_FLOATS,
    SOURCE_IDS,
    SOURCE_MASK,
    PromptBatch,
)
from keras_samplers.text.prompt_constraint import PromptConstraint
from keras_samplers.text.stop_strings import StopAutomaton
from keras_samplers.text.tokenizer import Tokenizer

Detokenizer = Tokenizer | MarkingDetokenizer
CallDefaults = Mapping[str, Any]
"""The `max_length`, `max_new_tokens` and `stop_strings` of a checkpoint's sampler."""


@dataclasses.dataclass(frozen=True)
class Call:
    """What a live model and an exported file both know of a call with B prompts.

    Attributes:
        model: The model's vocabulary size, context and input layout.
        tokenizer: The model's tokenizer, if it has one.
        inputs: The prompts as tokens, and the form in which the user gave them.
        sequence_counts: int `[B]`, how many sequences to return for each prompt.
        limits: How many tokens each prompt may generate.
        stop_automata: One stop-string automaton, or `None`, for each prompt.
        constraints: One constraint, bound to the vocabulary, or `None` for each prompt.
        seeds: int32 `[B, 3]`, as in `Batch`. They are drawn once for all prompts, so
            that batching changes no token.
        strip_prompt: Whether to return only what was generated.
        details: Whether to return `Answer` objects in the place of texts or ids.
        batch_size: The most prompts to run at once, if the user said.
    """

    model: ModelFacts
    tokenizer: Tokenizer | None
    inputs: Inputs
    sequence_counts: np.ndarray
    limits: lengths.Limits
    stop_automata: list[StopAutomaton | None]
    constraints: list[PromptConstraint | None]
    seeds: np.ndarray
    strip_prompt: bool
    details: bool | ExtraDetails
    batch_size: int | None

    @property
    def prompts(self) -> PromptBatch:
        return self.inputs.prompts

    @property
    def most_sequences(self) -> int:
        """The largest of `sequence_counts`."""
        return int(self.sequence_counts.max(initial=1))

    @property
    def output_tokenizer(self) -> Detokenizer | None:
        """What decodes the answers if the call returns any text, and else `None`."""
        if self.tokenizer is None or not (self.details or self.inputs.form == "text"):
            return None
        replies = self.inputs.replies
        marks = replies[0].shown_tokens.marks if replies else {}  # The same for all.
        return MarkingDetokenizer(self.tokenizer, marks) if marks else self.tokenizer

    def needs_completion(self, prompt_index: int) -> bool:
        """Whether an answer that a limit cuts short may be of no use."""
        replies = self.inputs.replies
        if replies and (grammar := replies[prompt_index].grammar):
            return grammar.rule.forces_call
        return self.constraints[prompt_index] is not None

    def prompt_length(self, prompt_index: int) -> int:
        """A prompt's number of tokens. For a seq2seq model, that of its source."""
        if SOURCE_FLOATS in self.prompts.model_inputs:
            return 0
        mask = self.prompts.mask
        if SOURCE_IDS in self.prompts.model_inputs:
            mask = self.prompts.model_inputs[SOURCE_MASK]
        return int(np.count_nonzero(mask[prompt_index]))


def resolve_limits(
    inputs: Inputs,
    model: ModelFacts,
    max_length: int | None,
    max_new_tokens: object,
    defaults: Sequence[CallDefaults],
) -> lengths.Limits:
    """Checks that the prompts fit, and works out how many tokens each may generate.

    If the call gives neither limit, each prompt takes the one in its `defaults`.
    """
    name = "conversation" if inputs.replies else "prompt"
    prompt_checks.check_prompts(inputs.prompts, model, max_length, name)
    spec = model.encoder_decoder
    if spec is not None and spec.max_new_tokens is not None:
        defaults = [x or {"max_new_tokens": spec.max_new_tokens} for x in defaults]
    if max_length is None and max_new_tokens is None and any(defaults):
        max_new_tokens = lengths.default_max_new_tokens(inputs.prompts, list(defaults))
    return lengths.plan_limits(inputs.prompts, model, max_length, max_new_tokens)


def resolve_stop_strings(
    stop_strings: object,
    defaults: Sequence[CallDefaults],
    build: Callable[[tuple[str, ...]], StopAutomaton | None],
) -> list[StopAutomaton | None]:
    """One stop-string automaton for each prompt. Equal lists of strings share one.

    If `stop_strings` is `None`, each prompt takes those in its `defaults`.
    """
    if stop_strings is not None:
        return [build(checks.stop_strings(stop_strings))] * len(defaults)
    by_prompt = [tuple(default.get("stop_strings", ())) for default in defaults]
    automata = {strings: build(strings) for strings in set(by_prompt)}
    return [automata[strings] for strings in by_prompt]
