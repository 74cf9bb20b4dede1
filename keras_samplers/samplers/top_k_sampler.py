"""Top-k sampling."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers import _checks
from keras_samplers.samplers.truncated import TruncatedSampler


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

    def __init__(self, k: int = 5, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._set(k=_checks.integer("k", k, 1))
        self._set_seed(seed)

    def _cuts(self) -> dict[str, Any]:
        return {"top_k": self.k}
