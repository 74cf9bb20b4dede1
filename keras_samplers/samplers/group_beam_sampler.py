"""Diverse beam search."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import Param
from keras_samplers.samplers.beam_sampler import BeamSampler
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["group_beam"]


@register_keras_serializable(package="keras_samplers")
class GroupBeamSampler(BeamSampler):
    """Beam search in groups, each of which avoids the earlier groups' tokens.

    Every group has its own pool of finished sequences. All pools are ranked together
    at the end, and the diversity penalties stay in the scores. From Vijayakumar et al.
    2018, "Diverse Beam Search".

    Args:
        num_beams: Integer, the number of beams in all groups together.
        num_groups: Integer that divides `num_beams`.
        diversity_penalty: Float of at least 0. It is subtracted from a token's
            log-probability for each time that an earlier group chose it at this step.
        **kwargs: The keywords of `BeamSampler`.

    Example:

    >>> def fake_next(prompt, cache, index):  # The same logits at every step.
    ...     return keras.ops.log([[0.1, 0.4, 0.5]] * len(prompt)), None, cache
    >>> sampler = ks.GroupBeamSampler(num_beams=2, num_groups=2, num_return_sequences=2)
    >>> sampler.decode(fake_next, prompt=[[0, 0, 0]], index=1).token_ids.numpy()
    array([[[0, 2, 2],
            [0, 1, 1]]], dtype=int32)
    """

    num_groups: int
    diversity_penalty: float

    def __init__(
        self,
        num_beams: int = _SPEC.default("num_beams"),
        num_groups: int = _SPEC.default("num_groups"),
        diversity_penalty: float = _SPEC.default("diversity_penalty"),
        **kwargs: Any,
    ) -> None:
        super().__init__(num_beams, **kwargs)
        self._set(_SPEC, num_groups=num_groups, diversity_penalty=diversity_penalty)
        if self.num_beams % self.num_groups:
            raise ValueError(
                "`num_groups` must divide `num_beams`. "
                f"Received: num_groups={num_groups}, num_beams={num_beams}"
            )

    def _make_strategy(self) -> Strategy:
        penalty = Param(self.diversity_penalty, 0.0)
        return self._beam_strategy(self.num_groups, diversity_penalty=penalty)
