"""Typical-p, from Meister et al. 2023, "Locally Typical Sampling"."""

from typing import ClassVar

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.cuts.base import Cut, surprise_and_entropy
from keras_samplers.logits.nucleus import KEEP_ALL, kept_mass, nucleus


class Typical(Cut):
    """Like top-p, but ranks tokens by how near their surprise is to the entropy."""

    off_values: ClassVar = {"typical_p": KEEP_ALL}

    def param_value(self, setting: float) -> float:
        return kept_mass(setting)

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        surprise, entropy = surprise_and_entropy(probabilities)
        return nucleus(-ops.abs(surprise - entropy), probabilities, *params)
