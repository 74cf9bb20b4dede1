"""The part of a call that turns tokens into answers, whatever generates them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_samplers import _checks
from keras_samplers.models import lengths
from keras_samplers.models.adapters.facts import ModelFacts
from keras_samplers.models.prompts import Prompts
from keras_samplers.models.text.constrained import Constrained
from keras_samplers.models.text.inputs import Inputs
from keras_samplers.models.text.stop_strings import StopAutomaton
from keras_samplers.models.text.tokenizers import Tokenizer


@dataclasses.dataclass(frozen=True)
class Call:
    """B prompts, checked.

    Attributes:
        counts: The number of sequences for each prompt.
        stop_automata: That of each prompt's stop strings.
        constraints: That of each prompt, bound to the vocabulary.
        seeds: int32 `[B, 3]`, as in `Batch`. They are drawn once for all prompts, so
            that batching changes no token.
    """

    adapter: ModelFacts
    tokenizer: Tokenizer | None
    inputs: Inputs
    counts: np.ndarray
    limits: lengths.Limits
    stop_automata: list[StopAutomaton | None]
    constraints: list[Constrained | None]
    seeds: np.ndarray
    strip_prompt: bool
    batch_size: int | None

    @property
    def prompts(self) -> Prompts:
        return self.inputs.prompts

    @property
    def most_sequences(self) -> int:
        return int(self.counts.max(initial=1))


def limits(
    given: Inputs,
    adapter: ModelFacts,
    max_length: int | None,
    max_new_tokens: Any,
    defaults: list[Any],
) -> lengths.Limits:
    """`defaults` has the limits that came with each prompt's sampler."""
    name = "conversation" if given.chat else "prompt"
    lengths.check_prompts(given.prompts, adapter, max_length, name)
    if max_length is None and max_new_tokens is None and any(defaults):
        max_new_tokens = lengths.from_defaults(given.prompts, defaults)
    return lengths.plan(given.prompts, adapter, max_length, max_new_tokens)


def stop_automata(
    value: Any,
    defaults: list[Any],
    build: Callable[[tuple[str, ...]], StopAutomaton | None],
) -> list[StopAutomaton | None]:
    """For the argument `stop_strings`, or else those that came with each sampler."""
    given = _checks.stop_strings(value)
    own = [
        tuple(x.get("stop_strings", ())) if value is None else given for x in defaults
    ]
    made = {strings: build(strings) for strings in {given, *own}}
    return [made[strings] for strings in own]
