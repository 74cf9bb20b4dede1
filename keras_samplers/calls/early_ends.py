"""Warns of sequences that ended sooner than the caller would think.

Both functions take the call's finish reasons, int32 `[B, N]`. They are called from
`outputs` or `pieces`, and their warnings name the line of the user's call.
"""

import warnings

import numpy as np

from keras_samplers.calls.call import Call
from keras_samplers.datatypes.result import LENGTH, NO_TOKEN

_MOST_NAMED = 10  # Prompts in one warning.


def warn_of_failures(
    finish_reasons: np.ndarray, call: Call, stacklevel: int = 4
) -> None:
    """Warns of sequences that had no usable token, or left a constraint unfinished."""
    if prompts := _named((finish_reasons == NO_TOKEN).any(axis=1)):
        warnings.warn(
            f"Sequences of the prompts {prompts} ended early with no usable token: all "
            "were banned, or the model gave NaN, as it does where float16 overflows.",
            stacklevel=stacklevel,
        )
    constrained = np.fromiter(
        map(call.needs_completion, range(len(call.prompts))), bool
    )
    if prompts := _named(constrained & (finish_reasons == LENGTH).any(axis=1)):
        warnings.warn(
            f"Sequences of the prompts {prompts} reached their length limit, so they "
            "may not meet their constraint; raise `max_new_tokens`.",
            stacklevel=stacklevel,
        )


def warn_of_hidden_limits(
    finish_reasons: np.ndarray, call: Call, stacklevel: int = 4
) -> None:
    """Warns of sequences that were cut by a limit which the caller did not set."""
    reached_limit = (finish_reasons == LENGTH).any(axis=1)
    for limit_name, applies in call.limits.unexpected.items():
        if prompts := _named(applies & reached_limit):
            warnings.warn(
                f"The prompts {prompts} got fewer tokens than were asked for, since "
                f"they filled {limit_name}.",
                stacklevel=stacklevel,
            )


def _named(selected: np.ndarray) -> list[int]:
    return np.flatnonzero(selected)[:_MOST_NAMED].tolist()
