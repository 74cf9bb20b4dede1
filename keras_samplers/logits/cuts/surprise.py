"""Mirostat's cut: keeps the best token, and those whose surprise is at most `mu`."""

import math

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import Blocks
from keras_samplers.logits.cuts.base import Cut
from keras_samplers.logits.scores import HIGHEST, SLACK


class MaxSurprise(Cut):
    off = (("mu", HIGHEST),)

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        floor = ops.exp(params[0] * -math.log(2.0)) * (1.0 - SLACK)
        best = Blocks(probabilities).argmax()[:, None]
        is_best = best == backend.arange(probabilities.shape[-1])
        kept = ops.logical_or(probabilities >= floor, is_best)
        return ops.where(kept, probabilities, 0.0)
