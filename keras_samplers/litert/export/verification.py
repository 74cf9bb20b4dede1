"""Runs a new file beside the live model, before the export is called a success."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.result import NO_TOKEN
from keras_samplers.litert.export import whisper_inputs
from keras_samplers.litert.export.inputs import FileInputs
from keras_samplers.litert.runtime import stored_spec
from keras_samplers.litert.runtime.manifest import SOURCE_LENGTHS
from keras_samplers.litert.runtime.runtimes import Arrays, state_of
from keras_samplers.speech.whisper_spec import WhisperSpec
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.prompt_batch import SOURCE_CONTEXT, SOURCE_FLOATS, SOURCE_IDS

# One signature of a file. It takes its inputs by keyword, and names its outputs.
Function: TypeAlias = Callable[..., Mapping[str, Tensor]]
# The signatures of an open file, by name.
Functions: TypeAlias = Mapping[str, Function]
# By the name of each runtime, a function that opens the file in it.
Loaders: TypeAlias = Mapping[str, Callable[[], Functions]]
# A way to run an open file on some inputs to the end.
_Driver: TypeAlias = Callable[[Functions, Arrays], Arrays]

_NEW_TOKENS = 3
_PROMPT_LENGTH = 20
_ATTEMPTS = 3
_LOG_PROB_TOLERANCE = 0.02  # For one token.
_FIELDS = ("token_ids", "lengths", "finish_reasons", "token_log_probs", "scores")


def live_inputs(inputs: FileInputs) -> FileInputs:
    """What the live model takes in the check: source ids come without any padding."""
    spec = inputs.encoder_decoder
    if spec is None or None not in spec.source_shape:
        return inputs
    unpadded = dataclasses.replace(spec, max_source_length=_probe_length(spec))
    return dataclasses.replace(inputs, encoder_decoder=unpadded)


def verify(
    inputs: FileInputs, live_generate: Function, loaders: Loaders, exact: bool
) -> None:
    """Raises `RuntimeError` unless the file agrees with the live model.

    In each runtime, the file runs both by `prefill` and `step`, and by `generate`.
    Rounding may flip a near-tie, so agreement on one of a few prompts is enough.

    Args:
        inputs: What the file takes.
        live_generate: The live model's `generate`, traced for the `live_inputs`.
        loaders: They open the file.
        exact: Whether the file must give the live model's tokens. If not, plausible
            log-probabilities are enough, but the runtimes must agree with each other.
    """
    comparison = _Comparison(inputs, live_generate, exact)
    for runtime_name, load in loaders.items():
        try:
            problem = comparison.find_problem(load())
        except (RuntimeError, ValueError) as error:
            raise RuntimeError(
                f"Under {runtime_name}, the exported file does not run: {error}"
            ) from error
        if problem is not None:
            raise RuntimeError(
                f"Under {runtime_name}, the file disagrees with the live model: "
                f"{problem}"
            )


class _Comparison:
    """Compares each runtime's outputs with the live model's and the first runtime's."""

    def __init__(
        self, inputs: FileInputs, live_generate: Function, exact: bool
    ) -> None:
        self._inputs = inputs
        self._live_generate = live_generate
        self._exact = exact
        # A sampler that owns its randomness gives other tokens at each run.
        self._is_repeatable = inputs.strategy.config.hook is None
        self._probe = functools.cache(self._run_live_model)
        self._first_outputs: dict[tuple[_Driver, int], Arrays] = {}

    def find_problem(self, file: Functions) -> str | None:
        """Says how the open `file` disagrees, or returns `None` if it does not."""
        for driver in (_run_stepwise, _run_at_once):
            for attempt in range(_ATTEMPTS):
                problem = self._problem_in_attempt(file, driver, attempt)
                if problem is None:
                    break
            if problem is not None:
                return problem
        return None

    def _problem_in_attempt(
        self, file: Functions, driver: _Driver, attempt: int
    ) -> str | None:
        probe_inputs, expected = self._probe(attempt)
        actual = driver(file, probe_inputs)
        compare = _exact_difference if self._exact else _rough_difference
        problem = compare(expected, actual)
        if self._is_repeatable:
            first_outputs = self._first_outputs.setdefault((driver, attempt), actual)
            problem = problem or _exact_difference(first_outputs, actual)
        return problem

    def _run_live_model(self, attempt: int) -> tuple[Arrays, Arrays]:
        """The inputs of one attempt, and the live model's outputs for them."""
        probe_inputs = _probe_inputs(self._inputs, seed=attempt)
        unpadded = {
            name: probe_inputs[name][tuple(map(slice, spec.shape))]
            for name, spec in live_inputs(self._inputs).specs().items()
        }
        return probe_inputs, _result_fields(self._live_generate(**unpadded))


def _probe_inputs(inputs: FileInputs, seed: int) -> Arrays:
    """Inputs whose prompts repeat two low ids, and leave room for a few new tokens.

    A model is surer of what follows such a prompt than of what follows random ids. If
    the file takes `max_new_tokens`, that is the limit. Otherwise the prompts are so
    long that they almost fill the buffer.
    """
    rng = np.random.default_rng(seed)
    prompt_length = max(inputs.length - _NEW_TOKENS, 1)
    if inputs.settings:
        prompt_length = min(prompt_length, _PROMPT_LENGTH)
    fixed_values: dict[str, Any] = {
        **inputs.settings,
        "max_new_tokens": _NEW_TOKENS,
        "constraint": 0,
        SOURCE_CONTEXT: 0,
        "prompt_lengths": prompt_length,
        SOURCE_LENGTHS: prompt_length,
    }
    if inputs.encoder_decoder is not None:
        fixed_values |= _probe_source(inputs.encoder_decoder, rng)
    if isinstance(inputs.encoder_decoder, WhisperSpec):
        fixed_values |= whisper_inputs.probe(inputs.encoder_decoder, prompt_length)
    arrays = {}
    for name, spec in inputs.specs().items():
        low_ids = rng.integers(min(inputs.vocab_size, 1000), size=2)
        shape = [size or 1 for size in spec.shape]
        repeated = np.resize(fixed_values.get(name, low_ids), shape)
        arrays[name] = repeated.astype(spec.dtype)
    return arrays


def _probe_source(spec: EncoderDecoderSpec, rng: np.random.Generator) -> Arrays:
    """The file's inputs for one random source."""
    shape = stored_spec.buffer_shape(spec)
    if not spec.takes_ids:
        return {SOURCE_FLOATS: rng.random(shape)}
    return {
        SOURCE_IDS: rng.integers(1, spec.source_vocab_size or 2, shape),
        SOURCE_LENGTHS: np.array(_probe_length(spec)),
    }


def _probe_length(spec: EncoderDecoderSpec) -> int:
    """The ids of a source leave some padding, which the file must not misread."""
    return max(stored_spec.buffer_shape(spec)[0] - 2, spec.min_source_length)


def _result_fields(outputs: Mapping[str, Tensor]) -> Arrays:
    return {name: np.array(outputs[name]) for name in _FIELDS}


def _run_at_once(file: Functions, inputs: Arrays) -> Arrays:
    return _result_fields(file["generate"](**inputs))


def _run_stepwise(file: Functions, inputs: Arrays) -> Arrays:
    """Takes more steps than the rows need. The spare ones must change nothing."""
    outputs = file["prefill"](**inputs)
    for _ in range(_NEW_TOKENS + 2):
        outputs = file["step"](**state_of(outputs))
    return _result_fields(outputs)


def _exact_difference(expected: Arrays, actual: Arrays) -> str | None:
    """Names the first field that differs by more than float32's rounding explains."""
    for name in _FIELDS:
        # The converter turns `-inf` into the lowest finite number.
        expected_values = np.maximum(expected[name], -1e30)
        actual_values = np.maximum(actual[name], -1e30)
        tolerance = _LOG_PROB_TOLERANCE * (_NEW_TOKENS if name == "scores" else 1)
        if not np.allclose(expected_values, actual_values, rtol=0, atol=tolerance):
            return f"its {name} differ."
    return None


def _rough_difference(expected: Arrays, actual: Arrays) -> str | None:
    """Allows other tokens, as quantized weights choose, but no dead ends or noise."""
    expected_dead_end = expected["finish_reasons"][:, 0] == NO_TOKEN
    actual_dead_end = actual["finish_reasons"][:, 0] == NO_TOKEN
    has_new_dead_end = (actual_dead_end & ~expected_dead_end).any()
    if has_new_dead_end or not np.isfinite(actual["token_log_probs"]).all():
        return "it gives NaN, or finds no token."
    expected_mean = _mean_log_prob(expected)
    actual_mean = _mean_log_prob(actual)
    if abs(expected_mean - actual_mean) > 2.0 + abs(expected_mean) / 2:
        return (
            f"its mean log-probability is {actual_mean:.3g}, not {expected_mean:.3g}."
        )
    return None


def _mean_log_prob(outputs: Arrays) -> float:
    """The mean over the generated positions. All other positions hold 0."""
    log_probs = outputs["token_log_probs"]
    return log_probs.sum() / max(np.count_nonzero(log_probs), 1)
