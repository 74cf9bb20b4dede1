"""The bytes of a model's tokens, as arrays."""

import hashlib
from collections.abc import Sequence

import numpy as np


class Vocabulary:
    """Equal to any other with the same tokens.

    Args:
        token_bytes: What each id adds to a text. A special token adds nothing.
        first_bytes: For the ids where it differs, what they add to an empty text. Some
            tokenizers drop a space there.

    Attributes:
        spellings: All of both, one after the other.
        first: For each id, the number of its spelling at the start of a text.
    """

    def __init__(
        self, token_bytes: Sequence[bytes], first_bytes: dict[int, bytes] | None = None
    ) -> None:
        first_bytes = first_bytes or {}
        self.spellings = [*token_bytes, *first_bytes.values()]
        self.first = np.arange(len(token_bytes))
        self.first[list(first_bytes)] = np.arange(len(self.first), len(self.spellings))
        self.sizes = np.array([len(x) for x in self.spellings], int)
        self.data = np.frombuffer(b"".join(self.spellings), "uint8")
        self.offsets = np.cumsum(self.sizes) - self.sizes
        arrays = self.data, self.sizes, self.first
        self._digest = hashlib.sha256(b"".join(x.tobytes() for x in arrays)).digest()

    def __len__(self) -> int:
        return len(self.first)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def spell(self, ids: Sequence[int], at_start: bool) -> bytes:
        """`at_start` says that no text comes before them."""
        parts = [self.spellings[i] for i in ids]
        if at_start and any(parts):
            place = next(i for i, part in enumerate(parts) if part)
            parts[place] = self.spellings[self.first[ids[place]]]
        return b"".join(parts)
