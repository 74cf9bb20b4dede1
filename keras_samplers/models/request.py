"""A call of `Generator`, checked and ready to run."""

import dataclasses
import reprlib
from typing import Any

import numpy as np
from keras import ops

from keras_samplers import _checks, backend
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor
from keras_samplers.decoding import arguments, footprint
from keras_samplers.models.adapter import Adapter
from keras_samplers.models.inputs import Inputs
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK, Prompts, mask_ends
from keras_samplers.models.stop_strings import StopStrings
from keras_samplers.models.text import Codec

DEFAULT_NEW_TOKENS = 256


@dataclasses.dataclass(frozen=True)
class Request:
    inputs: Inputs
    codec: Codec | None
    limits: np.ndarray  # int32 [B]: the most tokens to generate.
    length: int  # Of the buffers that are returned.
    stop_ids: Tensor | None
    stop_strings: StopStrings | None
    seeds: np.ndarray | None  # As in `Task`.
    strip_prompt: bool
    batch_size: int
    replicas: backend.Replicas
    verbose: bool
    mode: backend.Mode | None

    @property
    def prompts(self) -> Prompts:
        return self.inputs.prompts


def check_prompts(prompts: Prompts, adapter: Adapter, max_length: int | None) -> None:
    _check_tokens("prompt", prompts.token_ids, prompts.kept, adapter)
    if {SOURCE_IDS, SOURCE_MASK} <= set(prompts.extras):
        mask = prompts.extras[SOURCE_MASK].astype(bool)
        _check_tokens("source", prompts.extras[SOURCE_IDS], mask, adapter)
    if max_length is not None:
        _check_length("prompt", prompts.lengths, max_length, "`max_length`")


def _check_tokens(
    name: str, ids: np.ndarray, kept: np.ndarray, adapter: Adapter
) -> None:
    lengths = mask_ends(kept)
    if not lengths.all():
        raise ValueError(
            f"Each {name} must hold at least one token. "
            f"Received: {name} {lengths.argmin()} is empty"
        )
    if adapter.context is not None:
        _check_length(name, lengths, adapter.context, "the model's context")
    unknown = kept & ((ids < 0) | (ids >= adapter.vocab_size))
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


def plan_lengths(
    prompts: Prompts, context: int | None, max_length: int | None, max_new_tokens: Any
) -> tuple[np.ndarray, int]:
    """Each prompt's limit on new tokens, and a buffer length that holds them all."""
    width = prompts.token_ids.shape[1] if prompts.fixed else None
    given = arguments.limits(max_new_tokens, len(prompts))
    if given is not None:
        wanted = ops.convert_to_numpy(given)
    else:
        wanted = max_length or width or DEFAULT_NEW_TOKENS
    ends = prompts.lengths + wanted
    for limit in (max_length, width, context):
        ends = np.minimum(ends, limit or ends)
    longest = int(ends.max(initial=0))
    received = f"max_length={max_length}, max_new_tokens={reprlib.repr(max_new_tokens)}"
    footprint.check_length(longest, received)
    return (ends - prompts.lengths).astype("int32"), width or longest


def stop_ids(value: Any, adapter: Adapter, codec: Codec | None) -> Tensor | None:
    if isinstance(value, str):
        _checks.choice("stop_token_ids", value, ("auto",))
        return arguments.stop_ids(codec.stop_ids() if codec else None)
    ids = arguments.stop_ids(value)
    if ids is not None and int(ops.max(ids)) >= adapter.vocab_size:
        expected = f"below the vocabulary size, {adapter.vocab_size}"
        raise ValueError(complaint("stop_token_ids", expected, value))
    return ids
