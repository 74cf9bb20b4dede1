"""Contrastive search."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.decoding.search.contrastive import ContrastiveConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import Param
from keras_samplers.logits.truncation_params import temperature_params
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["contrastive"]


@register_keras_serializable(package="keras_samplers")
class ContrastiveSampler(Sampler):
    """Takes a likely token whose hidden state is unlike those before it.

    Of the `k` likeliest tokens it takes the one with the highest
    `(1 - alpha) * probability - alpha * similarity`, where the similarity is the
    largest cosine between its hidden state and that of any earlier token. So the model
    must give hidden states, and it runs on `k` rows for each prompt. From Su et al.
    2022, "A Contrastive Framework for Neural Text Generation".

    Args:
        k: Integer of at least 1. Typical values are 4 to 8.
        alpha: Float in `[0, 1]`. 0 is greedy.
        batch_beams: Whether one call of the model takes all `k` rows of a prompt. See
            `BeamSampler`.
        **kwargs: The keywords of `Sampler`.

    Example:

    >>> def fake_next(prompt, cache, index):  # A token's state is its one-hot vector.
    ...     state = keras.ops.one_hot(prompt[:, index - 1], 3)
    ...     return keras.ops.log([[0.5, 0.3, 0.2]] * len(prompt)), state, cache
    >>> sampler = ks.ContrastiveSampler(k=3, alpha=0.6)
    >>> states = np.eye(3)[[[0, 0, 0]]]
    >>> sampler(fake_next, prompt=[[0, 0, 0]], index=1, hidden_states=states).numpy()
    array([[0, 1, 2]], dtype=int32)
    """

    k: int
    alpha: float
    batch_beams: bool | str

    def __init__(
        self,
        k: int = _SPEC.default("k"),
        alpha: float = _SPEC.default("alpha"),
        *,
        batch_beams: bool | str = _SPEC.default("batch_beams"),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set(_SPEC, k=k, alpha=alpha, batch_beams=batch_beams)
        self._refuse_hook()

    def _make_strategy(self) -> Strategy:
        arguments = self._config_arguments(self.k)
        config = ContrastiveConfig(**arguments, batch_beams=self.batch_beams)
        # Temperature 0 is greedy, and so is alpha 0.
        alpha = self.alpha if self.temperature else 0.0
        params = temperature_params(self.temperature) | {"alpha": Param(alpha, 0.0)}
        return Strategy(config, params, self._settings, self._mode)
