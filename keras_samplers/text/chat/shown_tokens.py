"""Keeps a reply's tags in its text, where they are special tokens.

Such a token is decoded to a *mark*: one lone surrogate, which no text can hold. So it
differs from the same characters in ordinary tokens, until `unmark` writes it out.
"""

from collections.abc import Mapping, Sequence

from keras_samplers.constraints.byte_codes import token_pattern
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.incremental import Unsettled
from keras_samplers.text.tokenizer import Tokenizer

_FIRST_MARK = 0xD800


class ShownTokens:
    """The special tokens that a text shows.

    Args:
        special_ids: The id of each, by the token's text.

    Attributes:
        marks: The mark of each, by id.
    """

    def __init__(self, special_ids: Mapping[str, int]) -> None:
        self._mark_of = {
            text: chr(_FIRST_MARK + i) for i, text in enumerate(special_ids)
        }
        self._pattern = token_pattern(special_ids)
        self._texts = {ord(mark): text for text, mark in self._mark_of.items()}
        self.marks = {special_ids[text]: mark for text, mark in self._mark_of.items()}

    def mark(self, text: str) -> str:
        """`text` with a mark wherever it spells one of the tokens."""
        return self._pattern.sub(lambda match: self._mark_of[match[0]], text)

    def unmark(self, text: str) -> str:
        """`text` with each mark written out."""
        return text.translate(self._texts) if self._texts else text


class MarkingDetokenizer:
    """Decodes as `tokenizer` does, but with `marks` for some special tokens."""

    def __init__(self, tokenizer: Tokenizer, marks: Mapping[int, str]) -> None:
        self._tokenizer = tokenizer
        self._marks = marks

    def has_text(self, token: int) -> bool:
        return token in self._marks or self._tokenizer.has_text(token)

    def unsettled(self, vocab_size: int) -> Unsettled:
        return self._tokenizer.unsettled(vocab_size)

    def decode(self, rows: Sequence[list[int]]) -> list[str]:
        return list(map(self._decode_row, rows))

    def _decode_row(self, row: list[int]) -> str:
        # A piece of a row may decode with another leading space, so only beginnings of
        # the row are decoded, to see where the marks belong.
        indices = [i for i, token in enumerate(row) if token in self._marks]
        *beginnings, whole = self._tokenizer.decode(
            [[x for x in row[:end] if x not in self._marks] for end in (*indices, None)]
        )
        pieces = []
        start = 0
        for index, beginning in zip(indices, beginnings, strict=True):
            end = max(common_prefix_length(beginning, whole), start)
            pieces += [whole[start:end], self._marks[row[index]]]
            start = end
        return "".join(pieces) + whole[start:]
