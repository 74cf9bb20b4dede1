"""What a search returns."""

import dataclasses
import enum
from collections.abc import Callable

from keras_samplers.datatypes.aliases import Tensor


class FinishReason(enum.IntEnum):
    """Why a sequence ended. One that is still running has the value 0."""

    STOP = 1
    """It generated a stop token."""
    LENGTH = 2
    """It reached its limit, or filled the buffer."""
    NO_TOKEN = 3
    """Every token was banned or NaN, or a beam slot holds no hypothesis."""


# Plain integers for use in ops.
RUNNING = 0
STOP, LENGTH, NO_TOKEN = (int(reason) for reason in FinishReason)


@dataclasses.dataclass(frozen=True)
class Result:
    """N sequences for each of B prompts, in buffers of length T.

    Attributes:
        token_ids: int32 `[B, N, T]`, prompt included. Past a sequence's end the
            buffer is as it was given.
        lengths: int32 `[B, N]`, the last token's position plus one. A stop token
            counts.
        token_log_probs: float32 `[B, N, T]`, the model's own log-probability of each
            generated token, whatever the sampler's settings; 0 elsewhere.
        scores: float32 `[B, N]`. For beams the score they are ranked by, otherwise
            the sum of `token_log_probs`.
        finish_reasons: int32 `[B, N]`, values of `FinishReason`.
        top_token_ids: int32 `[B, N, T, n]`, the model's n likeliest tokens at each
            generated position, best first; 0 elsewhere. `None` unless `decode` was
            given `top_log_probs=n`.
        top_log_probs: float32 `[B, N, T, n]`, their log-probabilities, or `None`.
    """

    token_ids: Tensor
    lengths: Tensor
    token_log_probs: Tensor
    scores: Tensor
    finish_reasons: Tensor
    top_token_ids: Tensor | None = None
    top_log_probs: Tensor | None = None

    def __post_init__(self) -> None:
        # An unset field falls back to the class's `None`, so `vars` has only tensors.
        for name in ("top_token_ids", "top_log_probs"):
            if getattr(self, name) is None:
                del vars(self)[name]


def fields_of(result: Result) -> dict[str, Tensor]:
    """The fields that are not `None`, by name."""
    return dict(vars(result))


def map_fields(function: Callable[[Tensor], Tensor], result: Result) -> Result:
    """Applies `function` to each field that is not `None`."""
    return Result(**{name: function(x) for name, x in fields_of(result).items()})


def map_buffers(function: Callable[[Tensor], Tensor], result: Result) -> Result:
    """Applies `function` to the NumPy fields that have a value for each position.

    `function` gets each with the axis of positions last.
    """

    def apply(field: Tensor) -> Tensor:
        if field.ndim < 3:
            return field
        return function(field.swapaxes(2, -1)).swapaxes(2, -1)

    return map_fields(apply, result)
