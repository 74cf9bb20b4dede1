"""The protocol of a cut."""

import abc

from keras import ops

from keras_samplers._typing import Tensor


class Cut(abc.ABC):
    """Changes the probabilities that a row draws from."""

    off: tuple[tuple[str, float], ...]
    """Its params, with the values that a row without it gets. The first one tells."""

    def values(self, *settings: float) -> tuple[float, ...]:
        """Its params, from the sampler's settings of the same names."""
        return settings

    @abc.abstractmethod
    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        """Weights `[R, n]` from probabilities, for params `[R, 1]`.

        Equal probabilities come in the order of their ids. What it gives for a row in
        which it is off is ignored.
        """


def surprise_and_entropy(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """In nats: `[R, n]` and `[R, 1]`."""
    surprise = -ops.log(ops.maximum(probabilities, 2e-38))
    return surprise, ops.sum(probabilities * surprise, axis=-1, keepdims=True)
