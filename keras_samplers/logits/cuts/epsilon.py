"""Epsilon and eta sampling, which drop the tokens below a probability.

From Hewitt et al. 2022, "Truncation Sampling as Language Model Desmoothing".
"""

from typing import ClassVar

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.cuts.base import Cut, surprise_and_entropy
from keras_samplers.logits.scores import SLACK


def _at_least(probabilities: Tensor, floor: Tensor) -> Tensor:
    """Zeroes the probabilities below `floor`, except those of the likeliest tokens."""
    best = ops.max(probabilities, axis=-1, keepdims=True)
    keep = probabilities >= ops.minimum(floor * (1.0 - SLACK), best)
    return ops.where(keep, probabilities, 0.0)


class Epsilon(Cut):
    """Drops the tokens that are less likely than `epsilon_cutoff`."""

    off_values: ClassVar = {"epsilon_cutoff": 0.0}

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        return _at_least(probabilities, *params)


class Eta(Cut):
    """Like `Epsilon`, with a cutoff that falls as the entropy rises."""

    off_values: ClassVar = {"eta_cutoff": 0.0}

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        (eta,) = params
        _, entropy = surprise_and_entropy(probabilities)
        floor = ops.minimum(eta, ops.sqrt(eta) * ops.exp(-entropy))
        return _at_least(probabilities, floor)
