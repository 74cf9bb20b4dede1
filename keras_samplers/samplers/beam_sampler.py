"""Beam search."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers import _checks, _limits
from keras_samplers.decoding.search.beam import BeamConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import Param
from keras_samplers.logits.truncation import temperature_params
from keras_samplers.samplers.sampler import Sampler


@register_keras_serializable(package="keras_samplers")
class BeamSampler(Sampler):
    """Searches for the likeliest sequences, keeping `num_beams` at each step.

    A sequence that ends moves to a pool of finished ones, scored by its summed
    log-probability over a length penalty. KerasHub's sampler of this name has no pool
    and no length penalty.

    Args:
        num_beams: Integer of at least 1, and at least `num_return_sequences`.
        return_all_beams: Whether a call in KerasHub's form returns all beams
            `[batch, num_beams, length]` and their summed log-probabilities.
        length_penalty: The power of the length that divides a finished sequence's
            sum. Higher values favour longer sequences; 0 ranks by probability.
        length_normalization: `"power"` takes the number `n` of generated tokens as
            the length, and `"gnmt"` takes `(5 + n) / 6`.
        early_stopping: When a row with a full pool ends. `True`: at once. `False`:
            when its best live beam, scored at its present length, cannot beat the
            pool's worst. `"never"`: when it could not at any length.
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
        num_beams: int = 5,
        return_all_beams: bool = False,
        *,
        length_penalty: float = 1.0,
        length_normalization: str = "power",
        early_stopping: bool | str = False,
        batch_beams: bool | str = "auto",
        renormalize: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set(
            num_beams=_checks.integer("num_beams", num_beams, 1, _limits.BEAMS),
            return_all_beams=_checks.flag("return_all_beams", return_all_beams),
            length_penalty=_checks.number("length_penalty", length_penalty),
            length_normalization=_checks.choice(
                "length_normalization", length_normalization, ("power", "gnmt")
            ),
            early_stopping=_checks.choice(
                "early_stopping", early_stopping, (False, True, "never")
            ),
            batch_beams=_checks.choice(
                "batch_beams", batch_beams, ("auto", True, False)
            ),
            renormalize=_checks.flag("renormalize", renormalize),
        )
        _checks.number("temperature", self.temperature, 0, above=True)
        if self.num_return_sequences > self.num_beams:
            raise ValueError(
                "`num_return_sequences` must be at most `num_beams`. Received: "
                f"num_return_sequences={self.num_return_sequences}, "
                f"num_beams={self.num_beams}"
            )
        self._refuse_hook()

    def _make_strategy(self) -> Strategy:
        return self._beam_strategy(1)

    def _beam_strategy(self, num_groups: int, **params: Param) -> Strategy:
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
        own = temperature_params(self.temperature) | params
        return Strategy(config, own, self._settings, self._mode)
