"""Works out how many tokens each prompt may generate, and how long the buffers are."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_samplers.arguments import checks, host_arrays
from keras_samplers.process import memory
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_batch import PromptBatch
from keras_samplers.text.tokenizer import BufferLengthRule

DEFAULT_NEW_TOKENS = 256
# The memory for one position of a result, with the copies that are made to return it.
_RESULT_BYTES = 16


class Limits(NamedTuple):
    """How far the prompts of a call may grow.

    Attributes:
        max_new_tokens: int32 `[B]`, the most tokens that each prompt may generate.
        length: The length of the returned buffers, which fit every sequence.
        unexpected: Limits that the user may not have in mind, for warnings. It maps
            the description of each to a bool `[B]`, which is true for the prompts that
            this limit allows fewer tokens than the user asked for.
    """

    max_new_tokens: np.ndarray
    length: int
    unexpected: dict[str, np.ndarray]


def plan_limits(
    prompts: PromptBatch,
    model: ModelFacts,
    max_length: int | None,
    max_new_tokens: object,
) -> Limits:
    """Combines the user's limits with the model's context and a dict's buffer."""
    buffer = prompts.token_ids.shape[1] if prompts.fixed else None
    new_tokens: np.ndarray | int | None
    new_tokens = host_arrays.max_new_tokens(max_new_tokens, len(prompts))
    if new_tokens is None:
        new_tokens = max_length or buffer or DEFAULT_NEW_TOKENS

    # Where each sequence may end, by the limits that the user knows of.
    expected_ends = _capped(prompts.lengths + new_tokens, max_length or 2**31 - 1)
    if max_new_tokens is None and max_length is None:
        expected_ends = _capped(expected_ends, buffer)
    expected_ends = _capped(expected_ends, model.longest_context)

    ends = _capped(_capped(expected_ends, buffer), model.context)
    longest = int(ends.max(initial=0))
    received = f"max_length={max_length}, max_new_tokens={reprlib.repr(max_new_tokens)}"
    checks.sequence_length(longest, received)

    other_limits = {
        f"the input dict's buffer, {buffer} tokens": buffer,
        f"the shortest context in the ensemble, {model.context} tokens": model.context,
    }
    return Limits(
        max_new_tokens=(ends - prompts.lengths).astype("int32"),
        length=buffer or longest,
        unexpected={
            description: (ends == limit) & (ends < expected_ends)
            for description, limit in other_limits.items()
        },
    )


def _capped(ends: np.ndarray, limit: int | None) -> np.ndarray:
    return np.minimum(ends, limit) if limit else ends


def default_max_new_tokens(
    prompts: PromptBatch, call_defaults: Sequence[Mapping[str, Any]]
) -> np.ndarray:
    """int `[B]`: `max_new_tokens` for a call that gives no limit of its own.

    Args:
        prompts: The call's prompts.
        call_defaults: For each prompt, the defaults that its sampler took from a
            checkpoint's config. They may hold `max_length` or `max_new_tokens`.
    """
    fallback = prompts.token_ids.shape[1] if prompts.fixed else DEFAULT_NEW_TOKENS
    limits = []
    rows = zip(prompts.lengths, call_defaults, strict=True)
    for i, (length, defaults) in enumerate(rows):
        max_length = defaults.get("max_length", length + fallback)
        if length >= max_length:
            raise ValueError(
                f"The checkpoint's `max_length`, {max_length} tokens, leaves no room; "
                f"pass `max_new_tokens`. Received: prompt {i} has {length} tokens"
            )
        limits.append(defaults.get("max_new_tokens") or max_length - length)
    return np.array(limits)


def buffer_length_rule(
    model: ModelFacts, max_length: int | None, max_new_tokens: object
) -> BufferLengthRule:
    """The function that tells a preprocessor how long to make this call's buffers."""

    def length_for(longest_prompt: int, default_length: int) -> int:
        limits = host_arrays.max_new_tokens(max_new_tokens, None)
        new_tokens = DEFAULT_NEW_TOKENS if limits is None else int(limits.max())
        length = max_length or max(default_length, longest_prompt + new_tokens)
        checks.sequence_length(length, f"max_new_tokens={reprlib.repr(max_new_tokens)}")
        return max(min(length, model.context or length), longest_prompt)

    return length_for


def check_result_fits(sequences: int, length: int, top_log_probs: int = 0) -> None:
    """Raises if the result of a whole call would not fit in the host's memory."""
    needed = sequences * length * (1 + top_log_probs) * _RESULT_BYTES
    if needed > memory.total_bytes():
        raise ValueError(
            f"{memory.shortage(needed)} Ask for fewer or shorter sequences in one "
            f"call. Received: sequences={sequences}, length={length}"
        )
