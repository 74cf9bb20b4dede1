"""Sampling, with any mix of truncations."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers import _checks
from keras_samplers.samplers.truncated import TruncatedSampler

_CUTS = (
    *("top_n_sigma", "top_k", "top_p", "min_p", "typical_p"),
    *("epsilon_cutoff", "eta_cutoff", "xtc_probability", "xtc_threshold"),
)


@register_keras_serializable(package="keras_samplers")
class RandomSampler(TruncatedSampler):
    """Samples from the model's distribution, after any mix of truncations.

    They apply after the temperature, in the order below, and each sees what the one
    before has left, renormalised.

    Args:
        seed: Optional integer, for repeatable draws.
        top_n_sigma: Keep the scores within this many standard deviations of the best.
            Typical values are 0.5 to 1.5, at any temperature.
        top_k: Keep this many of the likeliest tokens.
        top_p: Float in `(0, 1]`. Keep a token while the mass ranked ahead of it is
            below this.
        min_p: Float in `[0, 1]`. Keep tokens at least this many times as likely as
            the best one.
        typical_p: Float in `(0, 1]`. Like `top_p`, but ranks tokens by how near their
            surprise is to the entropy.
        epsilon_cutoff: Float in `[0, 1)`, such as 3e-4. Drop the tokens that are less
            likely than this, unless none is likelier.
        eta_cutoff: The same, with the bound `min(eta, sqrt(eta) * exp(-entropy))`.
        xtc_probability: Float in `[0, 1]`. This often, drop all but the least likely
            of the tokens that are at least `xtc_threshold` likely.
        xtc_threshold: Float in `[0, 1]`.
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

    def __init__(
        self,
        seed: int | None = None,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        top_n_sigma: float | None = None,
        epsilon_cutoff: float | None = None,
        eta_cutoff: float | None = None,
        xtc_probability: float | None = None,
        xtc_threshold: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set(
            top_k=_checks.optional_integer("top_k", top_k, 1),
            top_p=_fraction("top_p", top_p, above=True),
            min_p=_fraction("min_p", min_p, above=False),
            typical_p=_fraction("typical_p", typical_p, above=True),
            top_n_sigma=None
            if top_n_sigma is None
            else _checks.number("top_n_sigma", top_n_sigma, 0),
            epsilon_cutoff=_cutoff("epsilon_cutoff", epsilon_cutoff),
            eta_cutoff=_cutoff("eta_cutoff", eta_cutoff),
            xtc_probability=_fraction("xtc_probability", xtc_probability, above=False),
            xtc_threshold=_checks.number("xtc_threshold", xtc_threshold, 0, 1),
        )
        self._set_seed(seed)

    def _cuts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _CUTS}


def _fraction(name: str, value: float | None, above: bool) -> float | None:
    return None if value is None else _checks.number(name, value, 0, 1, above=above)


def _cutoff(name: str, value: float | None) -> float | None:
    if (checked := _fraction(name, value, above=False)) == 1.0:
        raise ValueError(_checks.complaint(name, "a number in [0, 1)", value))
    return checked
