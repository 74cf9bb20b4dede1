"""Finds the bytes that each token adds to a text.

Stop strings and constraints work on them, and they show a token that stands alone.
"""

from collections.abc import Iterable, Sequence

from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.text import byte_fallback
from keras_samplers.text.tokenizer import Tokenizer, has_methods

# Byte-level BPE writes each byte as one character: a printable byte as itself, and the
# others as the characters from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNPRINTABLE = sorted(set(range(256)) - set(_PRINTABLE))
_BYTE_OF_CHARACTER = {
    **{chr(byte): byte for byte in _PRINTABLE},
    **{chr(256 + i): byte for i, byte in enumerate(_UNPRINTABLE)},
}
_SPACE_MARK = "\u2581"  # How SentencePiece writes a space in its vocabulary.


def bytes_by_token(tokenizer: Tokenizer, vocab_size: int) -> list[bytes]:
    """The bytes that each of a model's `vocab_size` ids adds in the middle of a text.

    Tokens that decoded text does not show, such as special tokens, add none.
    """
    num_tokens = min(vocab_size, len(tokenizer.vocabulary) or vocab_size)
    token_bytes = _mid_text_bytes(tokenizer, range(num_tokens), vocab_size)
    return token_bytes + [b""] * (vocab_size - num_tokens)


def labels(tokenizer: Tokenizer, ids: Iterable[int], vocab_size: int) -> dict[int, str]:
    r"""How to show each of these tokens alone, by id.

    A label is what the token adds in the middle of a text, so it has its leading space.
    A byte that is only a part of a character is written as in Python: `\xe9`. A special
    token, which adds nothing, is shown by its entry in the vocabulary.
    """
    distinct_ids = sorted(set(ids))
    all_bytes = _mid_text_bytes(tokenizer, distinct_ids, vocab_size)
    by_id = {}
    for token, token_bytes in zip(distinct_ids, all_bytes, strict=True):
        label = token_bytes.decode(errors="backslashreplace")
        entry = _entry(tokenizer, token)
        # Some decoders tidy away the space before punctuation.
        if entry.startswith(_SPACE_MARK) and not label.startswith((" ", _SPACE_MARK)):
            label = entry.replace(_SPACE_MARK, " ")
        by_id[token] = label or entry
    return by_id


def _mid_text_bytes(
    tokenizer: Tokenizer, ids: Sequence[int], vocab_size: int
) -> list[bytes]:
    # Some tokenizers drop a leading space, so each token is decoded after another one.
    anchor_ids, anchor_text = _anchor(tokenizer, vocab_size)
    texts = tokenizer.decode([[*anchor_ids, token] for token in ids])
    return [
        _bytes_of(tokenizer, token, text.removeprefix(anchor_text))
        for token, text in zip(ids, texts, strict=True)
    ]


def _anchor(tokenizer: Tokenizer, vocab_size: int) -> tuple[list[int], str]:
    """A token that changes no other's text, and its own text.

    That is the first of only ASCII letters and digits, or else one of whole characters.
    """
    fallback: tuple[list[int], str] = [], ""
    for token in range(vocab_size):
        text = tokenizer.decode([[token]])[0]
        if text.isascii() and text.isalnum():
            return [token], text
        if text.strip() and byte_fallback.REPLACEMENT not in text:
            fallback = [token], text
    return fallback


def _bytes_of(tokenizer: Tokenizer, token: int, decoded: str) -> bytes:
    """The bytes of `token`, which the tokenizer has `decoded` to this text.

    A token that holds only a part of a character decodes to a replacement character.
    Its bytes are then read from its entry in the vocabulary.
    """
    if byte_fallback.REPLACEMENT not in decoded:
        return decoded.encode()
    if has_methods(tokenizer.wrapped, "decode_single_token_bytes"):  # As in tiktoken.
        return tokenizer.wrapped.decode_single_token_bytes(token)
    entry = _entry(tokenizer, token)
    if (byte := byte_fallback.byte_of(entry)) is not None:
        return bytes([byte])
    if entry and set(entry) <= set(_BYTE_OF_CHARACTER):
        return bytes(_BYTE_OF_CHARACTER[character] for character in entry)
    return decoded.encode()


def _entry(tokenizer: Tokenizer, token: int) -> str:
    """A token's entry in the vocabulary, or an empty text if it has none."""
    if token < len(tokenizer.vocabulary):  # KerasHub's own look-up scans all entries.
        return tokenizer.vocabulary[token]
    return tokenizer.token_text(token) or ""


def constraint_vocabulary(tokenizer: Tokenizer, token_bytes: list[bytes]) -> Vocabulary:
    """The `Vocabulary` that constraints need, from the result of `bytes_by_token`.

    It also has the bytes of the tokens that decode differently at the start of a text.
    """
    special_ids = set(tokenizer.special_tokens.values())
    mid_text = [
        b"" if token in special_ids else piece
        for token, piece in enumerate(token_bytes)
    ]
    known_special_ids = {
        text: token
        for text, token in tokenizer.special_tokens.items()
        if token < len(mid_text)
    }
    return Vocabulary(mid_text, first_bytes(tokenizer, mid_text), known_special_ids)


def first_bytes(tokenizer: Tokenizer, token_bytes: list[bytes]) -> dict[int, bytes]:
    """What an id adds to an empty text, for the ids where `token_bytes` has another."""
    ids = [token for token, piece in enumerate(token_bytes) if piece]
    texts = tokenizer.decode([[token] for token in ids])
    at_start = {}
    for token, text in zip(ids, texts, strict=True):
        piece = _bytes_of(tokenizer, token, text)
        if piece != token_bytes[token]:
            at_start[token] = piece
    return at_start
