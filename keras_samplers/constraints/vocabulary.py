"""The bytes of a model's tokens, as arrays."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from keras_samplers.constraints.byte_codes import byte_code

_CODE_BYTES = re.compile(b"[\xf8-\xff]")


class Vocabulary:
    """The bytes that each token adds to a text. Equal tokens make equal vocabularies.

    Args:
        token_bytes: What each id adds to a text. A special token adds nothing.
        first_bytes: What an id adds to an empty text, for the ids where that differs.
            Some tokenizers drop a leading space there.
        special_ids: The id of each special token, by the token's text.

    Attributes:
        spellings: The values of `token_bytes`, followed by those of `first_bytes`.
        first_spellings: `[tokens]`, the index of each id's spelling in an empty text.
        sizes: `[spellings]`, the number of bytes in each spelling.
        data: uint8, the bytes of all spellings, concatenated.
        offsets: `[spellings]`, where each spelling begins in `data`.
    """

    def __init__(
        self,
        token_bytes: Sequence[bytes],
        first_bytes: dict[int, bytes] | None = None,
        special_ids: Mapping[str, int] | None = None,
    ) -> None:
        first_bytes = first_bytes or {}
        self.special_ids = dict(special_ids or {})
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

    def has_text(self, token: int) -> bool:
        """Whether this id adds any bytes to a text."""
        return token < len(self) and bool(self.sizes[token])

    def without(self, ids: Collection[int]) -> "Vocabulary":
        """The vocabulary in which `ids` are special tokens."""
        if not ids:
            return self
        return self._respelled(dict.fromkeys(ids, b""))

    def with_byte_codes(self, ids: Sequence[int]) -> "Vocabulary":
        """The vocabulary in which these special tokens spell the codes from 0 on.

        Tokens that hold a byte of a code are taken out. No valid text needs them.
        """
        if not ids:
            return self
        taken_out = {
            token: b""
            for token in range(len(self))
            if _CODE_BYTES.search(self.spellings[token])
        }
        return self._respelled(taken_out | {x: byte_code(i) for i, x in enumerate(ids)})

    def _respelled(self, spellings: Mapping[int, bytes]) -> "Vocabulary":
        first_bytes = {
            token: self.spellings[index]
            for token, index in enumerate(self.first_spellings)
            if token not in spellings and index != token
        }
        token_bytes = [spellings.get(i, self.spellings[i]) for i in range(len(self))]
        return Vocabulary(token_bytes, first_bytes)

    def spelling(self, token: int, at_start: bool) -> bytes:
        """The bytes that `token` adds to a text. `at_start` says that it was empty."""
        return self.spellings[self.first_spellings[token] if at_start else token]
