"""Typical-p, from Meister et al. 2023, "Locally Typical Sampling"."""

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.logits.cuts.base import Cut, surprise_and_entropy
from keras_samplers.logits.nucleus import KEEP_ALL, kept_mass, nucleus


class Typical(Cut):
    off = (("typical_p", KEEP_ALL),)

    def values(self, *settings: float) -> tuple[float, ...]:
        return tuple(map(kept_mass, settings))

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        surprise, entropy = surprise_and_entropy(probabilities)
        return nucleus(-ops.abs(surprise - entropy), probabilities, *params)
