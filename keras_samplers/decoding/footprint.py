"""Refuses work that cannot fit in memory, before the system kills the process."""

import re

from keras_samplers import backend
from keras_samplers.process import memory

# For each position of a row: its id, masks and log-probability, old and new.
STATE_BYTES = 24
# For each token of the vocabulary: its logit, and the values computed from that.
LOGIT_BYTES = 12
# For each candidate, which is a beam with one more token.
CANDIDATE_BYTES = 24


def cache_bytes(dtype: str, reorders: bool) -> int:
    """Returns the memory that one value of a KV cache takes during the loop.

    The loop holds the cache as its input and as its output. A search that `reorders`
    its rows needs a third copy.
    """
    bits = re.search(r"\d+", dtype)
    copies = 3 if reorders else 2
    return copies * (int(bits[0]) // 8 if bits else 1)


def check(prompts: int, rows_per_prompt: int, length: int, row_bytes: int) -> None:
    """Raises `ValueError` if rows of `row_bytes` each do not fit in the host's memory.

    `length` is only for the message.
    """
    needed = prompts * rows_per_prompt * row_bytes
    # An accelerator has its own memory, and raises an error when that runs out.
    if needed <= memory.total_bytes() or backend.has_accelerator():
        return
    remedies = []
    if prompts > 1:
        remedies.append("a smaller batch")
    if rows_per_prompt > 1:
        remedies.append("fewer beams or sequences")
    remedies.append("a shorter length")
    raise ValueError(
        f"{memory.shortage(needed)} Use {', or '.join(remedies)}. "
        f"Received: prompts at once={prompts}, "
        f"rows for each={rows_per_prompt}, length={length}"
    )
