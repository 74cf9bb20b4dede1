"""The argument `details`, and the private form of it that the command line passes."""

import dataclasses

from keras_samplers.arguments import checks
from keras_samplers.datatypes.answer import Answer


@dataclasses.dataclass(frozen=True)
class ExtraDetails:
    """As the `details` of `generate`, asks for an `ExtendedAnswer` for each sequence.

    Attributes:
        top_log_probs: How many of the likeliest tokens to list at each step, if any.
    """

    top_log_probs: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtendedAnswer(Answer):
    """An `Answer` with the rest of what a line of an output file can hold.

    Attributes:
        sequence: The text or the ids that `generate` returns without `details`.
        top_token_ids: The likeliest tokens at each step, if they were asked for.
        top_tokens: The same as texts, if the answer is a text.
        top_log_probs: Their log-probabilities.
    """

    sequence: str | list[int]
    top_token_ids: list[list[int]] | None
    top_tokens: list[list[str]] | None
    top_log_probs: list[list[float]] | None


def checked(details: object) -> bool | ExtraDetails:
    """Raises unless `details` is a flag or an `ExtraDetails`."""
    if isinstance(details, ExtraDetails):
        return details
    return checks.flag("details", details)
