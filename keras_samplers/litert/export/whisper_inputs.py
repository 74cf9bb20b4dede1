"""The inputs with which an app tells Whisper's file the language and the task."""

import numpy as np
from keras import ops

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.batch import positions
from keras_samplers.logits.chain import is_among
from keras_samplers.speech.whisper_spec import WhisperSpec


def extend_prompts(
    inputs: dict[str, Tensor], spec: WhisperSpec
) -> tuple[dict[str, Tensor], Tensor]:
    """Adds the tokens of `language`, `task` and `timestamps` after the start token.

    A prompt that does not end with the start token is complete, and stays as it is.

    Returns:
        The new `token_ids` and `prompt_lengths`, and bool `[B]`: whether the row's
        three inputs are valid, and its prompt has the start token and still fits.
    """
    language, valid_language = _token_or_default(
        inputs["language"], spec.language_ids, spec.language_id(None)
    )
    task, valid_task = _token_or_default(
        inputs["task"], spec.task_ids, spec.task_id("transcribe")
    )
    timestamps = inputs["timestamps"]
    valid_timestamps = ops.logical_or(timestamps == 0, timestamps == 1)
    no_timestamps = ops.where(timestamps == 0, spec.no_timestamps_id or -1, -1)
    valid = ops.logical_and(valid_language, valid_task)
    valid = ops.logical_and(valid, valid_timestamps)

    token_ids = inputs["token_ids"]
    lengths = inputs["prompt_lengths"]
    columns = positions(token_ids)
    is_start = ops.logical_and(
        columns < lengths[:, None], token_ids == spec.start_token_id
    )
    valid = ops.logical_and(valid, ops.any(is_start, axis=-1))
    ends_in_start = ops.logical_and(is_start, columns == lengths[:, None] - 1)
    extends = ops.logical_and(valid, ops.any(ends_in_start, axis=-1))
    for token in (language, task, no_timestamps):
        appends = ops.logical_and(extends, token >= 0)
        is_slot = ops.logical_and(appends[:, None], columns == lengths[:, None])
        token_ids = ops.where(is_slot, token[:, None], token_ids)
        lengths = lengths + ops.cast(appends, "int32")
    valid = ops.logical_and(valid, lengths <= token_ids.shape[1])
    return {"token_ids": token_ids, "prompt_lengths": lengths}, valid


def _token_or_default(
    value: Tensor, known_ids: dict[str, int], default: int | None
) -> tuple[Tensor, Tensor]:
    """Each row's token, or -1 for none, and whether its `value` is 0 or a known id."""
    accepted = ops.convert_to_tensor(np.array([[0, *known_ids.values()]], "int32"))
    token = ops.where(value == 0, -1 if default is None else default, value)
    return token, is_among(value, accepted)


def probe(spec: WhisperSpec, prompt_length: int) -> dict[str, int]:
    """Inputs that the file extends to `prompt_length` tokens, detecting a language."""
    num_added = (spec.language_id(None) is not None) + ("transcribe" in spec.task_ids)
    return {
        **spec.prompt_inputs,
        "token_ids": spec.start_token_id,
        "prompt_lengths": max(prompt_length - num_added, 1),
    }


def steady_prompt(spec: WhisperSpec, length: int, seed: int) -> dict[str, np.ndarray]:
    """A prompt after which no rounding can choose another language or a timestamp."""
    language_id = min(spec.language_ids.values(), default=None)
    task_id = spec.task_id("transcribe")
    opening = (spec.start_token_id, language_id, task_id, spec.no_timestamps_id)
    low_ids = np.random.default_rng(seed).integers(min(spec.end_token_id, 1000), size=2)
    ids = [*(x for x in opening if x is not None), *np.resize(low_ids, length)]
    return {"token_ids": np.array(ids[:length]), "prompt_lengths": np.array([length])}
