"""Runs a new file beside the live model, before the export is called a success."""

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.result import NO_TOKEN
from keras_samplers.litert.export import probes
from keras_samplers.litert.export.inputs import FileInputs
from keras_samplers.litert.runtime.runtimes import Arrays, state_of

# One signature of a file. It takes its inputs by keyword, and names its outputs.
Function: TypeAlias = Callable[..., Mapping[str, Tensor]]
# The signatures of an open file, by name.
Functions: TypeAlias = Mapping[str, Function]
# By the name of each runtime, a function that opens the file in it.
Loaders: TypeAlias = Mapping[str, Callable[[], Functions]]
# A way to run an open file on some inputs to the end.
_Driver: TypeAlias = Callable[[Functions, Arrays], Arrays]

_LOG_PROB_TOLERANCE = 0.02  # For one token.
_FIELDS = ("token_ids", "lengths", "finish_reasons", "token_log_probs", "scores")
_TEXT_FIELDS = ("text_lengths", "text_bytes")


def verify(
    inputs: FileInputs, live_generate: Function, loaders: Loaders, exact: bool
) -> None:
    """Raises `RuntimeError` unless the file agrees with the live model.

    In each runtime, the file runs by `prefill` and `step`, by `generate`, and by any
    `extend`. Agreement on one of a few probes is enough.

    Args:
        inputs: What the file takes.
        live_generate: The live model's `generate`, traced for `probes.live_inputs`.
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
        drivers: list[_Driver] = [_run_stepwise, _run_at_once]
        if "extend" in file:
            drivers.append(_run_from_a_state)
        for driver in drivers:
            for attempt in range(probes.ATTEMPTS):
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
        probe_inputs = probes.filled(
            self._inputs, probes.patterns(self._inputs, attempt)
        )
        unpadded = {
            name: probe_inputs[name][tuple(map(slice, spec.shape))]
            for name, spec in probes.live_inputs(self._inputs).specs().items()
        }
        return probe_inputs, _result_fields(self._live_generate(**unpadded))


def _result_fields(outputs: Mapping[str, Tensor]) -> Arrays:
    names = (*_FIELDS, *_TEXT_FIELDS)
    return {name: np.array(outputs[name]) for name in names if name in outputs}


def _run_at_once(file: Functions, inputs: Arrays) -> Arrays:
    return _result_fields(file["generate"](**inputs))


def _run_stepwise(file: Functions, inputs: Arrays) -> Arrays:
    return _step_to_the_end(file, file["prefill"](**inputs))


def _run_from_a_state(file: Functions, inputs: Arrays) -> Arrays:
    """Has `extend` go on from the state of the first half of the prompt."""
    shorter = inputs | {"prompt_lengths": (inputs["prompt_lengths"] + 1) // 2}
    state = state_of(file["prefill"](**shorter))
    return _step_to_the_end(file, file["extend"](**inputs, **state))


def _step_to_the_end(file: Functions, outputs: Mapping[str, Tensor]) -> Arrays:
    """Takes more steps than the rows need. The spare ones must change nothing."""
    for _ in range(probes.NEW_TOKENS + 2):
        outputs = file["step"](**state_of(outputs))
    return _result_fields(outputs)


def _exact_difference(expected: Arrays, actual: Arrays) -> str | None:
    """Names the first field that differs by more than float32's rounding explains."""
    for name in expected:
        # The converter turns `-inf` into the lowest finite number.
        expected_values = np.maximum(expected[name], -1e30)
        actual_values = np.maximum(actual[name], -1e30)
        tolerance = _LOG_PROB_TOLERANCE * (probes.NEW_TOKENS if name == "scores" else 1)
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
