"""Top-k sampling."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.samplers.truncated import TruncatedSampler
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["top_k"]


@register_keras_serializable(package="keras_samplers")
class TopKSampler(TruncatedSampler):
    """Samples among the `k` likeliest tokens.

    Exactly `k` are kept: among equals, those with the lower ids. From Fan et al.
    2018, "Hierarchical Neural Story Generation".

    Args:
        k: Integer of at least 1. Typical values are 5 to 50.
        seed: Optional integer, for repeatable draws.
        **kwargs: The keywords of `Sampler`.

    Example:

    >>> sampler = ks.TopKSampler(k=2)
    >>> sampler.distribution(logits=np.log([0.5, 0.3, 0.2])).numpy().round(3)
    array([0.625, 0.375, 0.   ], dtype=float32)
    """

    k: int
    seed: int | None

    def __init__(
        self, k: int = _SPEC.default("k"), seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._set(_SPEC, k=k)
        self._set_seed(seed)

    def _cuts(self) -> Values:
        return {"top_k": self.k}
