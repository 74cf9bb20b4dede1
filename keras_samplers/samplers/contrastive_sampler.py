"""Contrastive search."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers import _checks, _limits
from keras_samplers.decoding.contrastive import ContrastiveMethod
from keras_samplers.samplers.sampler import Sampler


@register_keras_serializable(package="keras_samplers")
class ContrastiveSampler(Sampler):
    """Takes a likely token whose hidden state is unlike those before it.

    Of the `k` likeliest tokens it takes the one with the highest
    `(1 - alpha) * probability - alpha * similarity`, where the similarity is the
    largest cosine between its hidden state and one of the history. So the model must
    give hidden states, and it runs on `k` rows for each prompt.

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
        k: int = 5,
        alpha: float = 0.6,
        *,
        batch_beams: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set(
            k=_checks.integer("k", k, 1, _limits.BEAMS),
            alpha=_checks.number("alpha", alpha, 0, 1),
            batch_beams=_checks.choice(
                "batch_beams", batch_beams, ("auto", True, False)
            ),
        )
        self._refuse_hook()

    def _make_method(self) -> ContrastiveMethod:
        return ContrastiveMethod(
            width=self.k if self.temperature else 1,
            returned=self.num_return_sequences,
            controls=self._controls(),
            temperature=self.temperature or 1.0,
            alpha=self.alpha,
            batch_beams=self.batch_beams,
        )
