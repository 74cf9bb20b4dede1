"""Banned tokens, NaN, temperature and softmax.

Throughout this package `logits` are float32 and may hold anything, while `scores`
have been repaired.
"""

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor

BANNED = -np.inf
# TFLite turns `-inf` constants into -3.4e38, so bans are found by this threshold.
LOWEST = -1e37
HIGHEST = float(np.finfo("float32").max)
# Cuts that fall exactly on a token, such as p = 0.3 among ten equals, go the way that
# exact arithmetic takes them, not the way float32 happens to round.
SLACK = 2.0**-21


def usable(scores: Tensor) -> Tensor:
    return scores >= LOWEST


def is_sound(logits: Tensor) -> Tensor:
    """True only if there is no NaN and no `+inf`.

    Do not negate it: graph optimizers turn `not a < b` into `a >= b`, false for NaN.
    """
    # A sum carries both in every runtime; a maximum does not.
    return ops.sum(logits) < HIGHEST


def repair(logits: Tensor) -> Tensor:
    """Bans NaN, and makes `+inf` the highest finite score."""
    return ops.where(usable(logits), ops.minimum(logits, HIGHEST), BANNED)


def sanitize(logits: Tensor) -> Tensor:
    """`repair`, for tensors large enough that it pays to look first."""
    return backend.repair_unless(lambda: is_sound(logits), repair, logits)


def peak(scores: Tensor) -> Tensor:
    """The best score, with its axis kept. Finite even where all are banned."""
    return ops.maximum(ops.max(scores, axis=-1, keepdims=True), LOWEST)


def inverse_temperature(temperature: float) -> float:
    """Bounded to a normal float32, so that no product with it is NaN."""
    return min(max(1.0 / temperature, 1e-30), HIGHEST)


def log_weights(scores: Tensor, best: Tensor, scale: Tensor | None = None) -> Tensor:
    """`(scores - best) * scale`, where `scale` is each row's `inverse_temperature`."""
    return scores - best if scale is None else (scores - best) * scale


def weights(scores: Tensor, scale: Tensor | None = None) -> Tensor:
    """Probabilities up to a factor: the best has weight 1, the banned 0."""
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
    """Log-probabilities of `scores` `[R, V]`, or only of the scores `of` `[R, n]`.

    `has_best` says that `of` includes each row's best score, which saves a pass.
    """
    best = peak(of if has_best else scores)
    shifted = log_weights(scores, best, scale)
    total = ops.sum(ops.exp(shifted), axis=-1, keepdims=True)
    if of is not None:
        shifted = log_weights(of, best, scale)
    return shifted - ops.log(ops.maximum(total, 1.0))
