"""The bytes of a model's tokens, as arrays."""

import hashlib
from collections.abc import Collection, Sequence

import numpy as np


class Vocabulary:
    """The bytes that each token adds to a text. Equal tokens make equal vocabularies.

    Args:
        token_bytes: What each id adds to a text. A special token adds nothing.
        first_bytes: What an id adds to an empty text, for the ids where that differs.
            Some tokenizers drop a leading space there.

    Attributes:
        spellings: The values of `token_bytes`, followed by those of `first_bytes`.
        first_spellings: `[tokens]`, the index of each id's spelling in an empty text.
        sizes: `[spellings]`, the number of bytes in each spelling.
        data: uint8, the bytes of all spellings, concatenated.
        offsets: `[spellings]`, where each spelling begins in `data`.
    """

    def __init__(
        self, token_bytes: Sequence[bytes], first_bytes: dict[int, bytes] | None = None
    ) -> None:
        first_bytes = first_bytes or {}
        self.spellings = [*token_bytes, *first_bytes.values()]
        self.first_spellings = np.arange(len(token_bytes))
        extra_spellings = np.arange(len(token_bytes), len(self.spellings))
        self.first_spellings[list(first_bytes)] = extra_spellings
        self.sizes = np.array([len(spelling) for spelling in self.spellings], int)
        self.data = np.frombuffer(b"".join(self.spellings), "uint8")
        self.offsets = np.cumsum(self.sizes) - self.sizes
        arrays = self.data, self.sizes, self.first_spellings
        content = b"".join(array.tobytes() for array in arrays)
        self._digest = hashlib.sha256(content).digest()

    def __len__(self) -> int:
        return len(self.first_spellings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def without(self, ids: Collection[int]) -> "Vocabulary":
        """The vocabulary in which `ids` are special tokens."""
        if not any(self.spellings[token] for token in ids):
            return self
        kept = [token not in ids for token in range(len(self))]
        first_bytes = {
            token: self.spellings[index]
            for token, index in enumerate(self.first_spellings)
            if kept[token] and index != token
        }
        token_bytes = [self.spellings[i] if kept[i] else b"" for i in range(len(self))]
        return Vocabulary(token_bytes, first_bytes)

    def spell(self, ids: Sequence[int], at_start: bool) -> bytes:
        """The bytes that `ids` add to a text. `at_start` says that it was empty."""
        parts = [self.spellings[token] for token in ids]
        if at_start and any(parts):
            first = next(index for index, part in enumerate(parts) if part)
            parts[first] = self.spellings[self.first_spellings[ids[first]]]
        return b"".join(parts)
