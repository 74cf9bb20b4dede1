"""Checks that prompts fit a model, and works out how far each may go on."""

import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_samplers import _arrays
from keras_samplers.decoding import footprint
from keras_samplers.models.adapters.facts import ModelFacts
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK, Prompts, mask_ends

DEFAULT_NEW_TOKENS = 256


class Limits(NamedTuple):
    """How far the prompts of a call may go on.

    Attributes:
        max_new_tokens: int32 `[B]`.
        length: That of the buffers that are returned, which hold all sequences.
        unexpected: The name of each limit that the user may not have in mind, with
            the prompts (bool `[B]`) that it holds below what was asked for.
    """

    max_new_tokens: np.ndarray
    length: int
    unexpected: dict[str, np.ndarray]


def check_prompts(
    prompts: Prompts, adapter: ModelFacts, max_length: int | None, name: str
) -> None:
    """`name` is what an error calls a prompt."""
    _check_tokens(name, prompts.token_ids, prompts.mask, adapter)
    if {SOURCE_IDS, SOURCE_MASK} <= set(prompts.model_inputs):
        mask = prompts.model_inputs[SOURCE_MASK].astype(bool)
        _check_tokens("source", prompts.model_inputs[SOURCE_IDS], mask, adapter)
    if max_length is not None:
        _check_length(name, prompts.lengths, max_length, "`max_length`")


def _check_tokens(
    name: str, ids: np.ndarray, mask: np.ndarray, adapter: ModelFacts
) -> None:
    lengths = mask_ends(mask)
    if not lengths.all():
        raise ValueError(
            f"Each {name} must hold at least one token. "
            f"Received: {name} {lengths.argmin()} is empty"
        )
    if adapter.context is not None:
        _check_length(name, lengths, adapter.context, adapter.context_name)
    unknown = mask & ((ids < 0) | (ids >= adapter.vocab_size))
    if unknown.any():
        raise ValueError(
            f"Token ids must be from 0 to {adapter.vocab_size - 1}, the model's "
            f"vocabulary. Received: id={ids[unknown][0]} in {name} "
            f"{unknown.any(axis=1).argmax()}"
        )


def _check_length(name: str, lengths: np.ndarray, limit: int, what: str) -> None:
    if (lengths > limit).any():
        raise ValueError(
            f"No {name} may be longer than {what}, {limit} tokens. "
            f"Received: {name} {lengths.argmax()} has {lengths.max()} tokens"
        )


def plan(
    prompts: Prompts, adapter: ModelFacts, max_length: int | None, max_new_tokens: Any
) -> Limits:
    buffer = prompts.token_ids.shape[1] if prompts.fixed else None
    wanted: Any = _arrays.max_new_tokens(max_new_tokens, len(prompts))
    if wanted is None:
        wanted = max_length or buffer or DEFAULT_NEW_TOKENS
    ends = np.minimum(prompts.lengths + wanted, max_length or 2**31 - 1)
    if max_new_tokens is None and max_length is None:
        ends = np.minimum(ends, buffer or ends)
    asked = np.minimum(ends, adapter.longest_context or ends)
    ends = np.minimum(np.minimum(asked, buffer or asked), adapter.context or asked)
    unexpected = {
        f"the input dict's buffer, {buffer} tokens": ends == buffer,
        f"the shortest context in the ensemble, {adapter.context} tokens": (
            ends == adapter.context
        ),
    }
    longest = int(ends.max(initial=0))
    received = f"max_length={max_length}, max_new_tokens={reprlib.repr(max_new_tokens)}"
    footprint.check_length(longest, received)
    return Limits(
        (ends - prompts.lengths).astype("int32"),
        buffer or longest,
        {name: met & (ends < asked) for name, met in unexpected.items()},
    )


def from_defaults(prompts: Prompts, defaults: list[Any]) -> np.ndarray:
    """`max_new_tokens`, by the limits that came with each prompt's sampler."""
    usual = prompts.token_ids.shape[1] if prompts.fixed else DEFAULT_NEW_TOKENS
    limits = []
    for i, (length, own) in enumerate(zip(prompts.lengths, defaults, strict=True)):
        if length >= own.get("max_length", np.inf):
            raise ValueError(
                f"The checkpoint's `max_length`, {own['max_length']} tokens, leaves no "
                f"room; pass `max_new_tokens`. Received: prompt {i} has {length} tokens"
            )
        limits.append(
            own.get("max_new_tokens") or own.get("max_length", length + usual) - length
        )
    return np.array(limits)


def for_dicts(
    adapter: ModelFacts, max_length: int | None, max_new_tokens: Any
) -> Callable[[int, int], int]:
    """Gives the length of the buffers that a preprocessor is to make."""

    def length_for(longest_prompt: int, usual: int) -> int:
        given = _arrays.max_new_tokens(max_new_tokens, None)
        needed = longest_prompt + int(
            DEFAULT_NEW_TOKENS if given is None else given.max()
        )
        length = max_length or max(usual, needed)
        footprint.check_length(length, f"max_new_tokens={reprlib.repr(max_new_tokens)}")
        return max(min(length, adapter.context or length), longest_prompt)

    return length_for
