"""Sampling, with any mix of truncations."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.samplers.table_keywords import pop_keywords, with_keywords
from keras_samplers.samplers.truncated import TruncatedSampler
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import CUTS


@register_keras_serializable(package="keras_samplers")
class RandomSampler(TruncatedSampler):
    """Samples from the model's distribution, after any mix of truncations.

    The truncations (or cuts) apply after the temperature, in the order below. The
    distribution is renormalised after each.

    Args:
        seed: Optional integer, for repeatable draws.
        top_n_sigma: Keep the scores within this many standard deviations of the best.
            Typical values are 0.5 to 1.5, at any temperature.
        top_k: Keep this many of the likeliest tokens.
        top_p: Float in `(0, 1]`. Keep a token if the probabilities of the tokens
            ranked ahead of it add up to less than this.
        min_p: Float in `[0, 1]`. Keep tokens at least this many times as likely as
            the best one.
        typical_p: Float in `(0, 1]`. Like `top_p`, but ranks tokens by how near their
            surprise is to the entropy.
        epsilon_cutoff: Float in `[0, 1)`, such as 3e-4. Drop the tokens that are less
            likely than this, except for the best.
        eta_cutoff: Like `epsilon_cutoff`, with the bound
            `min(eta, sqrt(eta) * exp(-entropy))`.
        xtc_probability: Float in `[0, 1]`. With this probability, drop the tokens that
            are at least `xtc_threshold` likely, except for the least likely of them.
        xtc_threshold: Float in `[0, 1]`. See `xtc_probability`.
        **kwargs: The keywords of `Sampler`.

    Example:

    >>> sampler = ks.RandomSampler(top_k=3, top_p=0.7)
    >>> sampler.distribution(logits=np.log([0.4, 0.3, 0.2, 0.1])).numpy().round(3)
    array([0.571, 0.429, 0.   , 0.   ], dtype=float32)
    """

    seed: int | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    top_n_sigma: float | None
    epsilon_cutoff: float | None
    eta_cutoff: float | None
    xtc_probability: float | None
    xtc_threshold: float

    @with_keywords(CUTS, after="seed")
    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        cuts = pop_keywords(CUTS, kwargs)
        super().__init__(**kwargs)
        self._set(**cuts)
        self._set_seed(seed)

    def _cuts(self) -> Values:
        return {name: getattr(self, name) for name in CUTS}
