"""Mirostat."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers import _checks
from keras_samplers.decoding.search.mirostat import MirostatConfig
from keras_samplers.logits.params import Param, Params
from keras_samplers.samplers.truncated import TruncatedSampler


@register_keras_serializable(package="keras_samplers")
class MirostatSampler(TruncatedSampler):
    """Samples so that the text's mean surprise stays near `tau`.

    Version 2 of Basu et al. 2021, "Mirostat". It draws among the best token and those
    whose surprise, `-log2 p`, is at most `mu`. `mu` starts at `2 * tau`, and after each
    draw moves against the error. `sample` and `distribution` use the first `mu`.

    Args:
        tau: Float above 0, the surprise to aim for, in bits. Lower is more focused.
        eta: Float of at least 0, the share of each error by which `mu` moves.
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
        self, tau: float = 5.0, eta: float = 0.1, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._set(
            tau=_checks.number("tau", tau, 0, above=True),
            eta=_checks.number("eta", eta, 0),
        )
        self._set_seed(seed)

    def _cuts(self) -> dict[str, Any]:
        return {"mu": 2 * self.tau}

    def _params(self, temperature: float) -> Params:
        own = {name: Param(getattr(self, name), -1.0) for name in ("tau", "eta")}
        return super()._params(temperature) | own
