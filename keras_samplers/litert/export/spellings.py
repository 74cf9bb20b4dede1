"""The bytes that each token adds to a text, as tables that a file can hold."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.datatypes.table_layout import TokenTable
from keras_samplers.text import token_bytes
from keras_samplers.text.tokenizer import Tokenizer


class Spelling(NamedTuple):
    """One way to turn tokens into bytes. Each field has an item for each id.

    Attributes:
        mid_text: What the token adds once the text has begun.
        at_start: What it adds before that. Some tokenizers drop a leading space there.
        begins_text: Whether the text has begun after this token.
    """

    mid_text: Sequence[bytes]
    at_start: Sequence[bytes]
    begins_text: Sequence[bool]

    def respelled(self, texts: Mapping[int, str], begins_text: bool) -> "Spelling":
        """The spelling in which these ids have these texts, wherever they stand."""
        mid_text = list(self.mid_text)
        at_start = list(self.at_start)
        begins = list(self.begins_text)
        for token, text in texts.items():
            mid_text[token] = at_start[token] = text.encode()
            begins[token] = begins_text
        return Spelling(mid_text, at_start, begins)


def of_tokenizer(tokenizer: Tokenizer, vocab_size: int) -> Spelling:
    """How the tokenizer's `decode` spells each id."""
    mid_text = token_bytes.bytes_by_token(tokenizer, vocab_size)
    first_bytes = token_bytes.first_bytes(tokenizer, mid_text)
    at_start = [first_bytes.get(token, piece) for token, piece in enumerate(mid_text)]
    begins_text = [bool(piece) for piece in at_start]
    # A space that is dropped at the start may or may not leave the next one in place.
    word = next((token for token, piece in first_bytes.items() if piece), None)
    if word is not None:
        blank_ids = [token for token, piece in enumerate(at_start) if not piece]
        rows = [[word], *([token, word] for token in blank_ids)]
        word_alone, *texts = tokenizer.decode(rows)
        for token, text in zip(blank_ids, texts, strict=True):
            begins_text[token] = text != word_alone
    return Spelling(mid_text, at_start, begins_text)


def of_constraint(vocabulary: Vocabulary, table: TokenTable) -> Spelling:
    """The very bytes that a constraint checks, as in `ConstrainedDetokenizer`."""
    ids = range(len(vocabulary))
    spelling = Spelling(
        mid_text=[vocabulary.spelling(token, False) for token in ids],
        at_start=[vocabulary.spelling(token, True) for token in ids],
        begins_text=[vocabulary.has_text(token) for token in ids],
    )
    special_texts = {
        token: text
        for text, token in vocabulary.special_ids.items()
        if token in table.special_ids
    }
    spelling = spelling.respelled(special_texts, begins_text=True)
    return spelling.respelled(dict.fromkeys(table.stop_ids, ""), begins_text=False)


class SpellingTables:
    """Several spellings as arrays, which hold each distinct piece of text once.

    Attributes:
        data: uint8, the bytes of all pieces.
        starts: int32 `[pieces]`, where each piece begins in `data`.
        sizes: int32 `[pieces]`.
        begins_text: int32 `[pieces]`, 1 if the text has begun after the piece.
        pieces: int32 `[tables * V]`, the piece of each token in each distinct table.
        table_starts: int32 `[spellings, 2]`, where each spelling's tables begin in
            `pieces`: that for the middle of a text, and that for its start.
        longest: The most bytes of valid UTF-8 that one token can add.
    """

    def __init__(self, spellings: Sequence[Spelling]) -> None:
        numbers: dict[tuple[bytes, bool], int] = {}
        tables = [
            [
                numbers.setdefault(x, len(numbers))
                for x in zip(column, begins, strict=True)
            ]
            for *columns, begins in spellings
            for column in columns
        ]
        distinct, table_numbers = np.unique(tables, axis=0, return_inverse=True)
        texts, begins_text = zip(*numbers, strict=True)
        self.data = np.frombuffer(b"".join(texts) + b"\0", "uint8")  # Never empty.
        self.sizes = np.array([len(text) for text in texts], "int32")
        self.starts = np.cumsum(self.sizes, dtype="int32") - self.sizes
        self.begins_text = np.array(begins_text, "int32")
        self.pieces = distinct.ravel().astype("int32")
        table_starts = table_numbers.reshape(-1, 2) * distinct.shape[1]
        self.table_starts = table_starts.astype("int32")
        self.longest = max(len(x.decode(errors="replace").encode()) for x in texts)
