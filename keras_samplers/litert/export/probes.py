"""Inputs on which a new file is tried. They leave room for a few new tokens."""

import dataclasses
from typing import Any

import numpy as np

from keras_samplers.litert.export import whisper_inputs
from keras_samplers.litert.export.inputs import FileInputs
from keras_samplers.litert.runtime import stored_spec
from keras_samplers.litert.runtime.manifest import SOURCE_LENGTHS
from keras_samplers.litert.runtime.runtimes import Arrays
from keras_samplers.speech.whisper_spec import WhisperSpec
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.prompt_batch import SOURCE_CONTEXT, SOURCE_FLOATS, SOURCE_IDS

NEW_TOKENS = 3
ATTEMPTS = 3  # Rounding may flip a near-tie, so more than one probe is tried.
_PROMPT_LENGTH = 20
_SOURCE_PERIOD = 251  # A prime, so that the rows of an image differ.


def patterns(inputs: FileInputs, seed: int, new_tokens: int = NEW_TOKENS) -> Arrays:
    """For each input, a few values that are repeated to fill it.

    A prompt repeats two low ids, since a model is surer of what follows those than of
    what follows random ones.
    """
    rng = np.random.default_rng(seed)
    length = prompt_length(inputs, new_tokens)
    fixed_values: dict[str, Any] = {
        **inputs.settings,
        "max_new_tokens": new_tokens,
        "constraint": 0,
        SOURCE_CONTEXT: 0,
        "prompt_lengths": length,
        SOURCE_LENGTHS: length,
    }
    if inputs.encoder_decoder is not None:
        fixed_values |= _source(inputs.encoder_decoder, rng)
    if isinstance(inputs.encoder_decoder, WhisperSpec):
        fixed_values |= whisper_inputs.probe(inputs.encoder_decoder, length)
    arrays = {}
    for name in inputs.specs():
        low_ids = rng.integers(min(inputs.vocab_size, 1000), size=2)
        arrays[name] = np.ravel(fixed_values.get(name, low_ids))
    return arrays


def prompt_length(inputs: FileInputs, new_tokens: int) -> int:
    """Unless the file takes `max_new_tokens`, only a full buffer ends its loop."""
    length = max(inputs.length - new_tokens, 1)
    return min(length, _PROMPT_LENGTH) if inputs.settings else length


def filled(inputs: FileInputs, patterns: Arrays) -> Arrays:
    """The file's inputs, for its fixed batch or for one row."""
    return {
        name: np.resize(patterns[name], [x or 1 for x in shape]).astype(dtype)
        for name, (shape, dtype) in inputs.specs().items()
    }


def live_inputs(inputs: FileInputs) -> FileInputs:
    """What the live model takes of a probe: source ids come without any padding."""
    spec = inputs.encoder_decoder
    if spec is None or None not in spec.source_shape:
        return inputs
    unpadded = dataclasses.replace(spec, max_source_length=_source_length(spec))
    return dataclasses.replace(inputs, encoder_decoder=unpadded)


def _source(spec: EncoderDecoderSpec, rng: np.random.Generator) -> Arrays:
    if not spec.takes_ids:
        return {SOURCE_FLOATS: rng.random(_SOURCE_PERIOD).round(2)}
    return {
        SOURCE_IDS: rng.integers(1, spec.source_vocab_size or 2, _SOURCE_PERIOD),
        SOURCE_LENGTHS: np.array(_source_length(spec)),
    }


def _source_length(spec: EncoderDecoderSpec) -> int:
    """The ids of a source leave some padding, which the file must not misread."""
    return max(stored_spec.buffer_shape(spec)[0] - 2, spec.min_source_length)
