"""Greedy search."""

from keras.saving import register_keras_serializable

from keras_samplers.logits.params import Params
from keras_samplers.logits.truncation_params import GREEDY
from keras_samplers.samplers.truncated import TruncatedSampler
from keras_samplers.settings.resolver import Values


@register_keras_serializable(package="keras_samplers")
class GreedySampler(TruncatedSampler):
    """Always takes the likeliest token; among equals, the lowest id.

    Takes the keywords of `Sampler`.

    Example:

    >>> sampler = ks.GreedySampler()
    >>> sampler.sample(logits=[[0.0, 5.0, -1.0], [2.0, 0.0, 2.0]]).numpy()
    array([1, 0], dtype=int32)
    """

    def _cuts(self) -> Values:
        return {}

    def _params(self, temperature: float) -> Params:
        return GREEDY
