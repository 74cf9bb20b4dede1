"""Top-p (nucleus) sampling."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.samplers.truncated import TruncatedSampler
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["top_p"]


@register_keras_serializable(package="keras_samplers")
class TopPSampler(TruncatedSampler):
    """Samples among the fewest likeliest tokens whose probabilities add up to `p`.

    From Holtzman et al. 2020, "The Curious Case of Neural Text Degeneration".
    KerasHub's sampler of this name defaults to `p=0.1`, and does not renormalise
    after `k`.

    Args:
        p: Float in `(0, 1]`. Typical values are 0.8 to 0.95.
        k: Optional integer. Keep the `k` likeliest tokens first, and measure `p`
            within them.
        seed: Optional integer, for repeatable draws.
        **kwargs: The keywords of `Sampler`.

    Example:

    >>> sampler = ks.TopPSampler(p=0.6)
    >>> sampler.distribution(logits=np.log([0.15, 0.5, 0.05, 0.3])).numpy().round(3)
    array([0.   , 0.625, 0.   , 0.375], dtype=float32)
    """

    p: float
    k: int | None
    seed: int | None

    def __init__(
        self,
        p: float = _SPEC.default("p"),
        k: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set(_SPEC, p=p, k=k)
        self._set_seed(seed)

    def _cuts(self) -> Values:
        return {"top_k": self.k, "top_p": self.p}
