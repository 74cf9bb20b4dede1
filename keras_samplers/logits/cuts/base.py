"""The base class of the cuts."""

import abc
from typing import ClassVar

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor


class Cut(abc.ABC):
    """Changes the probabilities that a row draws from."""

    off_values: ClassVar[dict[str, float]]
    """The names of its params, with the values that a row without this cut gets.

    The cut is on in the rows where the first param has another value.
    """

    def param_value(self, setting: float) -> float:
        """Converts a sampler's setting to the param of the same name."""
        return setting

    @abc.abstractmethod
    def apply(self, probabilities: Tensor, /, *params: Tensor) -> Tensor:
        """Returns new weights `[R, n]`, which need not sum to 1.

        The result is ignored in the rows in which the cut is off.

        Args:
            probabilities: `[R, n]`. Equal ones come in the order of their token ids.
            *params: One `[R, 1]` for each of `off_values`, in that order.
        """


def surprise_and_entropy(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each token's `-log(p)` `[R, n]`, and each row's entropy `[R, 1]`."""
    surprise = -ops.log(ops.maximum(probabilities, 2e-38))
    return surprise, ops.sum(probabilities * surprise, axis=-1, keepdims=True)
