"""Banned tokens, NaN, temperature and softmax.

Throughout this package, `logits` are float32 and may hold any value, while `scores`
have been through `repair`, and so hold no NaN and no `+inf`.
"""

import numpy as np

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor

BANNED = -np.inf
# TFLite turns `-inf` constants into -3.4e38, so any score below this counts as banned.
LOWEST = -1e37
HIGHEST = float(np.finfo("float32").max)
# A relative margin for cuts that fall exactly on a token, such as p = 0.3 among ten
# equals. They then go the way of exact arithmetic, and not of float32's rounding.
SLACK = 2.0**-21


def usable(scores: Tensor) -> Tensor:
    """Whether each of `scores` is neither banned nor NaN."""
    return scores >= LOWEST


def is_clean(logits: Tensor) -> Tensor:
    """Returns a scalar that is true only if there is no NaN and no `+inf`.

    Do not negate it: graph optimizers turn `not a < b` into `a >= b`, false for NaN.
    """
    # A sum propagates both values in every runtime, while a maximum does not.
    return ops.sum(logits) < HIGHEST


def repair(logits: Tensor) -> Tensor:
    """Bans NaN, and makes `+inf` the highest finite score."""
    return ops.where(usable(logits), ops.minimum(logits, HIGHEST), BANNED)


def sanitize(logits: Tensor) -> Tensor:
    """Like `repair`, but checks first whether it is needed. For large tensors."""
    return backend.repair_unless(lambda: is_clean(logits), repair, logits)


def peak(scores: Tensor) -> Tensor:
    """Returns each row's best score `[R, 1]`. It is finite even if all are banned."""
    return ops.maximum(ops.max(scores, axis=-1, keepdims=True), LOWEST)


def inverse_temperature(temperature: float) -> float:
    """Returns `1 / temperature` as a normal float32, so that no product is NaN."""
    return min(max(1.0 / temperature, 1e-30), HIGHEST)


def log_weights(scores: Tensor, best: Tensor, scale: Tensor | None = None) -> Tensor:
    """Returns `(scores - best) * scale`. `scale` is each row's inverse temperature."""
    return scores - best if scale is None else (scores - best) * scale


def weights(scores: Tensor, scale: Tensor | None = None) -> Tensor:
    """Returns unnormalized probabilities: 1 for the best token, 0 for a banned one."""
    return ops.exp(log_weights(scores, peak(scores), scale))


def normalize(weights: Tensor) -> Tensor:
    """Scales each row to sum to 1. A row of zeros stays as it is."""
    return weights / ops.maximum(ops.sum(weights, axis=-1, keepdims=True), 1e-30)


def log_softmax(
    scores: Tensor,
    scale: Tensor | None = None,
    of: Tensor | None = None,
    has_best: bool = False,
) -> Tensor:
    """Returns the log-probabilities of all the scores, or of a selection of them.

    Args:
        scores: `[R, V]`.
        scale: `[R, 1]`, each row's inverse temperature.
        of: `[R, n]`, some of each row's scores. The result is then for these alone.
        has_best: Whether `of` includes each row's best score, which saves a pass.
    """
    best = peak(of if has_best else scores)
    shifted = log_weights(scores, best, scale)
    total = ops.sum(backend.stored(ops.exp(shifted)), axis=-1, keepdims=True)
    if of is not None:
        shifted = log_weights(of, best, scale)
    return shifted - ops.log(ops.maximum(total, 1.0))
