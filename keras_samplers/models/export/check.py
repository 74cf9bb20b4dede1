"""Runs a new file beside the live model, before the export is called a success."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_samplers.decoding.result import NO_TOKEN
from keras_samplers.models.export.inputs import FileInputs
from keras_samplers.models.litert.manifest import SOURCE_LENGTHS
from keras_samplers.models.litert.runtimes import state_of

Functions = Mapping[str, Callable[..., Any]]
Arrays = dict[str, np.ndarray]

_STEPS, _TRIES, _PROMPT = 3, 3, 20
_GAP = 0.02  # In one log-probability.
_FIELDS = ("token_ids", "lengths", "finish_reasons", "token_log_probs", "scores")


def verify(
    inputs: FileInputs,
    live: Callable[..., Any],
    runtimes: Mapping[str, Callable[[], Functions]],
    exact: bool,
) -> None:
    """Raises unless the file agrees with `live` under each runtime, by either way.

    If it is not `exact` it need agree only roughly, but the runtimes with each other.
    Rounding may flip a near-tie, so one prompt in a few is enough.
    """

    @functools.cache
    def probe(attempt: int) -> tuple[Arrays, Arrays]:
        given = _probe(inputs, attempt)
        return given, _arrays(live(**given))

    first: dict[Any, Arrays] = {}
    for name, load in runtimes.items():
        try:
            file = load()
            for way in (_stepwise, _at_once):
                for attempt in range(_TRIES):
                    given, expected = probe(attempt)
                    found = way(file, given)
                    problem = _difference(expected, found, exact)
                    if inputs.strategy.config.hook is None:
                        same = first.setdefault((way, attempt), found)
                        problem = problem or _difference(same, found, True)
                    if problem is None:
                        break
                else:
                    raise _Disagreement(problem)
        except _Disagreement as error:
            raise RuntimeError(
                f"Under {name}, the file disagrees with the live model: {error}"
            ) from None
        except (RuntimeError, ValueError) as error:
            raise RuntimeError(
                f"Under {name}, the exported file does not run: {error}"
            ) from error


class _Disagreement(Exception):
    pass


def _probe(inputs: FileInputs, seed: int) -> Arrays:
    """Rows that repeat a few low ids, of which a model is surer than of random ones.

    They leave room for a few tokens: by their limit if the file takes one, and
    otherwise by their length.
    """
    rng, length = np.random.default_rng(seed), max(inputs.length - _STEPS, 1)
    length = min(length, _PROMPT) if inputs.settings else length
    values = inputs.settings | {"max_new_tokens": _STEPS, "constraint": 0}
    values |= {"prompt_lengths": length, SOURCE_LENGTHS: length}
    return {
        name: np.resize(
            values.get(name, rng.integers(min(inputs.vocab_size, 1000), size=2)),
            (shape[0] or 1, *shape[1:]),
        ).astype(dtype)
        for name, (shape, dtype) in inputs.specs().items()
    }


def _arrays(outputs: Mapping[str, Any]) -> Arrays:
    return {name: np.array(outputs[name]) for name in _FIELDS}


def _at_once(functions: Functions, inputs: Arrays) -> Arrays:
    return _arrays(functions["generate"](**inputs))


def _stepwise(functions: Functions, inputs: Arrays) -> Arrays:
    """With a step to spare, which must change nothing."""
    outputs = functions["prefill"](**inputs)
    for _ in range(_STEPS + 2):
        outputs = functions["step"](**state_of(outputs))
    return _arrays(outputs)


def _difference(expected: Arrays, found: Arrays, exact: bool) -> str | None:
    ours, theirs = expected["token_log_probs"], found["token_log_probs"]
    if exact:
        for name in _FIELDS:
            # The converter turns `-inf` into the lowest finite number.
            one, other = (np.maximum(x[name], -1e30) for x in (expected, found))
            if not np.allclose(
                one, other, rtol=0, atol=_GAP * (_STEPS if name == "scores" else 1)
            ):
                return f"its {name} differ."
        return None
    # Quantized weights choose other tokens, but must not run into dead ends or noise.
    dead = [x["finish_reasons"][:, 0] == NO_TOKEN for x in (expected, found)]
    if (dead[1] & ~dead[0]).any() or not np.isfinite(theirs).all():
        return "it gives NaN, or finds no token."
    means = [x.sum() / max(np.count_nonzero(x), 1) for x in (ours, theirs)]
    if abs(means[0] - means[1]) > 2.0 + abs(means[0]) / 2:
        return f"its mean log-probability is {means[1]:.3g}, not {means[0]:.3g}."
    return None
