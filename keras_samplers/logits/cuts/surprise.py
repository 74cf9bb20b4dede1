"""The cut that Mirostat steers."""

import math
from typing import ClassVar

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.blocks import Blocks
from keras_samplers.logits.cuts.base import Cut
from keras_samplers.logits.scores import HIGHEST, SLACK


class MaxSurprise(Cut):
    """Keeps the best token, and those whose surprise is at most `mu` bits."""

    off_values: ClassVar = {"mu": HIGHEST}

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        (mu,) = params
        floor = ops.exp(mu * -math.log(2.0)) * (1.0 - SLACK)
        best = Blocks(probabilities).argmax()[:, None]
        is_best = best == backend.arange(probabilities.shape[-1])
        keep = ops.logical_or(probabilities >= floor, is_best)
        return ops.where(keep, probabilities, 0.0)
