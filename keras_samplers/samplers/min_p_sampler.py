"""Min-p sampling."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.samplers.truncated import TruncatedSampler
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["min_p"]


@register_keras_serializable(package="keras_samplers")
class MinPSampler(TruncatedSampler):
    """Samples among tokens at least `p` times as likely as the best one.

    From Nguyen et al. 2025, "Turning Up the Heat".

    Args:
        p: Float in `[0, 1]`. Typical values are 0.02 to 0.1.
        seed: Optional integer, for repeatable draws.
        **kwargs: The keywords of `Sampler`.

    Example:

    >>> sampler = ks.MinPSampler(p=0.5)
    >>> sampler.distribution(logits=np.log([0.5, 0.3, 0.2])).numpy().round(3)
    array([0.625, 0.375, 0.   ], dtype=float32)
    """

    p: float
    seed: int | None

    def __init__(
        self, p: float = _SPEC.default("p"), seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._set(_SPEC, p=p)
        self._set_seed(seed)

    def _cuts(self) -> Values:
        return {"min_p": self.p}
