"""Beam search."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.arguments import checks
from keras_samplers.decoding.search.beam import BeamConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import Param
from keras_samplers.logits.truncation_params import temperature_params
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["beam"]


@register_keras_serializable(package="keras_samplers")
class BeamSampler(Sampler):
    """Searches for the likeliest sequences, keeping `num_beams` at each step.

    A sequence that ends moves to a pool of finished ones, scored by its summed
    log-probability divided by a length penalty. KerasHub's sampler of this name has no
    pool and no length penalty.

    Args:
        num_beams: Integer of at least 1, and at least `num_return_sequences`.
        return_all_beams: Whether a call in KerasHub's form returns all beams
            `[batch, num_beams, length]` and their summed log-probabilities.
        length_penalty: A finished sequence's score is its summed log-probability
            divided by `length ** length_penalty`. Higher values favour longer
            sequences; 0 ranks by probability.
        length_normalization: `"power"` takes the number `n` of generated tokens as
            the length, and `"gnmt"` takes `(5 + n) / 6`.
        early_stopping: When a prompt's search ends, once its pool is full. `True`: at
            once. `False`: when its best live beam, scored at its present length,
            cannot beat the pool's worst. `"never"`: when that beam could not do so at
            any length.
        batch_beams: `True` calls the model once for all beams. `False` calls it once
            for each beam, for models that are tied to their batch size. `"auto"`
            makes one call where that looks safe.
        renormalize: Whether scores become log-probabilities again after the
            penalties and bans.
        **kwargs: The keywords of `Sampler`. The temperature must be above 0.

    Example:

    >>> # A fake model. Greedy search takes 1, but 2 then 3 is likelier than any pair.
    >>> table = np.log(
    ...     [[1e-9, 0.6, 0.4, 1e-9], [0.25] * 4, [1e-9, 1e-9, 1e-9, 1], [0.25] * 4]
    ... )
    >>> def fake_model(tokens, mask):
    ...     return keras.ops.take(table, tokens, axis=0)
    >>> sampler = ks.BeamSampler(num_beams=2)
    >>> sampler(prompt=[0], token_probability_fn=fake_model, max_length=3).numpy()
    array([0, 2, 3], dtype=int32)
    """

    num_beams: int
    return_all_beams: bool
    length_penalty: float
    length_normalization: str
    early_stopping: bool | str
    batch_beams: bool | str
    renormalize: bool

    def __init__(
        self,
        num_beams: int = _SPEC.default("num_beams"),
        return_all_beams: bool = _SPEC.default("return_all_beams"),
        *,
        length_penalty: float = _SPEC.default("length_penalty"),
        length_normalization: str = _SPEC.default("length_normalization"),
        early_stopping: bool | str = _SPEC.default("early_stopping"),
        batch_beams: bool | str = _SPEC.default("batch_beams"),
        renormalize: bool = _SPEC.default("renormalize"),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set(
            _SPEC,
            num_beams=num_beams,
            return_all_beams=return_all_beams,
            length_penalty=length_penalty,
            length_normalization=length_normalization,
            early_stopping=early_stopping,
            batch_beams=batch_beams,
            renormalize=renormalize,
        )
        checks.number("temperature", self.temperature, 0, above=True)
        if self.num_return_sequences > self.num_beams:
            raise ValueError(
                "`num_return_sequences` must be at most `num_beams`. Received: "
                f"num_return_sequences={self.num_return_sequences}, "
                f"num_beams={self.num_beams}"
            )
        self._refuse_hook()

    def _make_strategy(self) -> Strategy:
        return self._beam_strategy(num_groups=1)

    def _beam_strategy(self, num_groups: int, **params: Param) -> Strategy:
        """A beam search in `num_groups` groups, with any further `params`."""
        config = BeamConfig(
            **self._config_arguments(self.num_beams),
            batch_beams=self.batch_beams,
            length_normalization=self.length_normalization,
            early_stopping=self.early_stopping,
            return_all_beams=self.return_all_beams,
            renormalize=self.renormalize,
            num_groups=num_groups,
        )
        params["length_penalty"] = Param(self.length_penalty, 0.0)
        search_params = temperature_params(self.temperature) | params
        return Strategy(config, search_params, self._settings, self._mode)
