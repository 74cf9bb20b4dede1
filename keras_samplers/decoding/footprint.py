"""Refuses work that cannot fit in memory, before the system kills the process."""

import re

from keras_samplers import _limits

# Of a search's state: ids, masks and log-probabilities, and their next versions.
STATE_BYTES = 24
# Of each token of the vocabulary: a logit, and what is made of it.
LOGIT_BYTES = 12
CANDIDATE_BYTES = 24  # Of each way to extend a beam.
_RESULT_BYTES = 16  # Of each position of an answer, which is copied on its way out.


def cache_bytes(dtype: str, reorders: bool) -> int:
    """Of each value in a cache: a loop's input and output, and a copy to reorder."""
    bits = re.search(r"\d+", dtype)
    return (2 + reorders) * (int(bits[0]) // 8 if bits else 1)


def check_length(length: int, received: str) -> None:
    if length > _limits.LENGTH:
        raise ValueError(
            f"A sequence may have at most {_limits.LENGTH} tokens. Received: {received}"
        )


def check(prompts: int, rows_per_prompt: int, length: int, row_bytes: int) -> None:
    """Raises unless rows fit that each take `row_bytes` at this `length`."""
    from keras_samplers import backend  # The other checks also run without Keras.

    needed = prompts * rows_per_prompt * row_bytes
    # An accelerator has its own memory, and raises an error when that runs out.
    if needed > _limits.memory() and not backend.has_accelerator():
        cures = ["a smaller batch"] * (prompts > 1)
        cures += ["fewer beams or sequences"] * (rows_per_prompt > 1) + [
            "a shorter length"
        ]
        raise ValueError(
            f"{_shortage(needed)} Use {', or '.join(cures)}. "
            f"Received: prompts at once={prompts}, "
            f"rows for each={rows_per_prompt}, length={length}"
        )


def check_result(sequences: int, length: int, top: int = 0) -> None:
    """For a whole call's answer, which is on the host. `top` is `top_log_probs`."""
    if (needed := sequences * length * (1 + top) * _RESULT_BYTES) > _limits.memory():
        raise ValueError(
            f"{_shortage(needed)} Ask for fewer or shorter sequences in one call. "
            f"Received: sequences={sequences}, length={length}"
        )


def _shortage(needed: int) -> str:
    return (
        f"This needs about {needed / 1e9:,.1f} GB of memory, and there are "
        f"{_limits.memory() / 1e9:,.1f}."
    )
