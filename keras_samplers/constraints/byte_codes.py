"""Lets an automaton over bytes read special tokens, which add no bytes to a text.

Each special token that matters gets a *byte code*: bytes that no UTF-8 text holds.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np

_CODE_EDGE = b"\xff"  # The first and the last byte of each code.


def byte_code(number: int) -> bytes:
    """The code for the special token that the caller gives this number."""
    digits = bytes(0xF8 + int(digit) for digit in np.base_repr(number, 7))
    return _CODE_EDGE + digits + _CODE_EDGE


def token_pattern(token_texts: Iterable[str]) -> re.Pattern[str]:
    """A regex that matches any of the tokens as its group 1, the longest first."""
    longest_first = sorted(filter(None, token_texts), key=len, reverse=True)
    alternatives = "|".join(map(re.escape, longest_first))
    never_matches = "(?!)"
    return re.compile(f"({alternatives or never_matches})")


def encode(text: str, numbers: Mapping[str, int]) -> bytes:
    """`text` in UTF-8, with a code for each special token that is in `numbers`."""
    # `split` puts the special tokens at the odd indices.
    return b"".join(
        byte_code(numbers[part]) if i % 2 else part.encode()
        for i, part in enumerate(token_pattern(numbers).split(text))
    )
