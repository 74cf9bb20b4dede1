"""XTC, "exclude top choices": at times only the least likely of them stays.

It comes from text-generation-webui and llama.cpp. They toss a coin and then draw, which
is the same as one draw from the mixture.
"""

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.cuts.base import Cut
from keras_samplers.logits.scores import SLACK, normalize


class Xtc(Cut):
    off = (("xtc_probability", 0.0), ("xtc_threshold", -1.0))

    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        chance, threshold = params
        top = probabilities >= ops.maximum(threshold * (1.0 - SLACK), 2e-38)
        least = ops.min(ops.where(top, probabilities, 2.0), axis=-1, keepdims=True)
        # Of equals, the one that ranks last.
        places = ops.cast(backend.arange(probabilities.shape[-1]), "float32")
        last = ops.max(ops.where(probabilities == least, places, -1.0), -1, True)
        dropped = ops.logical_and(top, places != last)
        cut = normalize(ops.where(dropped, 0.0, probabilities))
        return (1.0 - chance) * probabilities + chance * cut
