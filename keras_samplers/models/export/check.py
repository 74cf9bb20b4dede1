"""Runs a new file beside the live model, before the export is called a success."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_samplers.decoding.result import NO_TOKEN
from keras_samplers.models.export.signatures import SOURCE_LENGTHS, Signatures

Functions = Mapping[str, Callable[..., Any]]
Arrays = dict[str, np.ndarray]

_STEPS, _TRIES = 3, 3


def verify(
    signatures: Signatures, live: Functions, file: Functions, exact: bool
) -> None:
    """Raises unless `file` agrees with `live`; only roughly, if it is not `exact`.

    Rounding may flip a near-tie, so one prompt in a few is enough.
    """
    for way, spare in ((_stepwise, signatures.length - 3), (_at_once, _STEPS)):
        for attempt in range(_TRIES):
            inputs = _probe(
                signatures, max(signatures.length - max(spare, 1), 1), attempt
            )
            expected = way(live, inputs)
            try:
                found = way(file, inputs)
            except (RuntimeError, ValueError) as error:
                raise RuntimeError(
                    f"The exported file does not run: {error}"
                ) from error
            if (problem := _difference(expected, found, exact)) is None:
                break
        else:
            raise RuntimeError(
                f"The exported file disagrees with the live model: {problem}"
            )


def _probe(signatures: Signatures, length: int, seed: int) -> Arrays:
    """Rows that repeat a few low ids, of which a model is surer than of random ones."""
    rng, inputs = np.random.default_rng(seed), {}
    vocab_size = min(signatures.adapter.vocab_size, 1000)
    for name, shape in signatures.input_shapes().items():
        few = rng.integers(vocab_size, size=2)
        values: Any = length if name in ("prompt_lengths", SOURCE_LENGTHS) else few
        inputs[name] = np.resize(values, (shape[0] or 1, *shape[1:])).astype("int32")
    return inputs


def _at_once(functions: Functions, inputs: Arrays) -> Arrays:
    return {name: np.asarray(x) for name, x in functions["generate"](**inputs).items()}


def _stepwise(functions: Functions, inputs: Arrays) -> Arrays:
    outputs = functions["prefill"](**inputs)
    for _ in range(_STEPS):
        outputs = functions["step"](
            **{k: x for k, x in outputs.items() if "state_" in k}
        )
    return {name: np.asarray(x) for name, x in outputs.items()}


def _difference(expected: Arrays, found: Arrays, exact: bool) -> str | None:
    ours, theirs = expected["token_log_probs"], found["token_log_probs"]
    if exact:
        for name in ("token_ids", "lengths", "finish_reasons"):
            if not np.array_equal(expected[name], found[name]):
                return f"its {name} differ."
        gap = np.abs(ours - theirs).max()
        return None if gap <= 0.02 else f"its log-probabilities are off by {gap:.3g}."
    # Quantized weights choose other tokens, but must not run into dead ends or noise.
    dead = [x["finish_reasons"][:, 0] == NO_TOKEN for x in (expected, found)]
    if (dead[1] & ~dead[0]).any() or not np.isfinite(theirs).all():
        return "it gives NaN, or finds no token."
    means = [x.sum() / max(np.count_nonzero(x), 1) for x in (ours, theirs)]
    if abs(means[0] - means[1]) > 2.0 + abs(means[0]) / 2:
        return f"its mean log-probability is {means[1]:.3g}, not {means[0]:.3g}."
    return None
