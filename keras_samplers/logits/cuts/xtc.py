"""XTC, "exclude top choices", which steers away from the most obvious tokens.

It comes from text-generation-webui and llama.cpp. They toss a coin and then draw, which
is the same as one draw from the mixture.
"""

from typing import ClassVar

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.cuts.base import Cut
from keras_samplers.logits.scores import SLACK, normalize


class Xtc(Cut):
    """With some probability, drops all the top choices except the least likely one.

    The top choices are the tokens that are at least `xtc_threshold` likely.
    """

    off_values: ClassVar = {"xtc_probability": 0.0, "xtc_threshold": -1.0}

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        chance, threshold = params
        is_top = probabilities >= ops.maximum(threshold * (1.0 - SLACK), 2e-38)
        least = ops.min(ops.where(is_top, probabilities, 2.0), axis=-1, keepdims=True)
        # Among equally likely tokens, the one with the highest id stays.
        indices = ops.cast(backend.arange(probabilities.shape[-1]), "float32")
        survivor = ops.max(ops.where(probabilities == least, indices, -1.0), -1, True)
        dropped = ops.logical_and(is_top, indices != survivor)
        without_top = normalize(ops.where(dropped, 0.0, probabilities))
        return (1.0 - chance) * probabilities + chance * without_top
