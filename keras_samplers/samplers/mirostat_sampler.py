"""Mirostat."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.decoding.search.mirostat import MirostatConfig
from keras_samplers.logits.params import Param, Params
from keras_samplers.samplers.truncated import TruncatedSampler
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["mirostat"]


@register_keras_serializable(package="keras_samplers")
class MirostatSampler(TruncatedSampler):
    """Samples so that the text's mean surprise stays near `tau`.

    Version 2 of Basu et al. 2021, "Mirostat". It draws among the best token and those
    whose surprise, `-log2 p`, is at most `mu`. `mu` starts at `2 * tau`. It falls after
    a token that was more surprising than `tau`, and rises after one that was less so.
    `sample` and `distribution` use the first `mu`.

    Args:
        tau: Float above 0, the surprise to aim for, in bits. Lower is more focused.
        eta: Float of at least 0, the learning rate of `mu`.
        seed: Optional integer, for repeatable draws.
        **kwargs: The keywords of `Sampler`.

    Example:

    >>> sampler = ks.MirostatSampler(tau=1.0)  # At first, p must be at least 1/4.
    >>> sampler.distribution(logits=np.log([0.5, 0.3, 0.2])).numpy().round(3)
    array([0.625, 0.375, 0.   ], dtype=float32)
    """

    tau: float
    eta: float
    seed: int | None

    _config_class = MirostatConfig

    def __init__(
        self,
        tau: float = _SPEC.default("tau"),
        eta: float = _SPEC.default("eta"),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set(_SPEC, tau=tau, eta=eta)
        self._set_seed(seed)

    def _cuts(self) -> Values:
        return {"mu": 2 * self.tau}

    def _params(self, temperature: float) -> Params:
        feedback = {"tau": Param(self.tau, -1.0), "eta": Param(self.eta, -1.0)}
        return super()._params(temperature) | feedback
