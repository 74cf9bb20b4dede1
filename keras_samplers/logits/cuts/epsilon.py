"""Epsilon and eta sampling, which drop the tokens below a probability.

From Hewitt et al. 2022, "Truncation Sampling as Language Model Desmoothing".
"""

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits.cuts.base import Cut, surprise_and_entropy
from keras_samplers.logits.scores import SLACK


def _at_least(probabilities: Tensor, floor: Tensor) -> Tensor:
    """The likeliest tokens stay whatever the `floor`."""
    best = ops.max(probabilities, axis=-1, keepdims=True)
    kept = probabilities >= ops.minimum(floor * (1.0 - SLACK), best)
    return ops.where(kept, probabilities, 0.0)


class Epsilon(Cut):
    off = (("epsilon_cutoff", 0.0),)

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        return _at_least(probabilities, *params)


class Eta(Cut):
    off = (("eta_cutoff", 0.0),)

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        (eta,), (_, entropy) = params, surprise_and_entropy(probabilities)
        floor = ops.minimum(eta, ops.sqrt(eta) * ops.exp(-entropy))
        return _at_least(probabilities, floor)
