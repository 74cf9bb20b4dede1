"""The bytes that each token adds to a text."""

from keras_samplers.models.text import special_tokens
from keras_samplers.models.text.tokenizers import Tokenizer

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# Byte-level BPE spells printable bytes as themselves, and counts the rest from 256.
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + i): byte
    for i, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def token_bytes(tokenizer: Tokenizer, vocab_size: int) -> list[bytes]:
    """Special tokens, which no text shows, add nothing."""
    known = min(vocab_size, len(tokenizer.vocabulary) or vocab_size)
    # Some tokenizers drop a leading space, so each token is read after another one.
    alone = (tokenizer.decode([[token]])[0] for token in range(known))
    anchor, head = next(
        (
            (i, text)
            for i, text in enumerate(alone)
            if text.isascii() and text.isalnum()
        ),
        (None, ""),
    )
    lead = [] if anchor is None else [anchor]
    texts = tokenizer.decode([[*lead, token] for token in range(known)])
    found = [
        _bytes_of(tokenizer, i, text.removeprefix(head)) for i, text in enumerate(texts)
    ]
    return found + [b""] * (vocab_size - known)


def _bytes_of(tokenizer: Tokenizer, token: int, text: str) -> bytes:
    """A token that holds part of a character has no text, but has a spelling."""
    if "\ufffd" in text and tokenizer.vocabulary:
        spelling = tokenizer.vocabulary[token]
        if special_tokens.is_byte(spelling):
            return bytes.fromhex(spelling[3:5])
        if set(spelling) <= set(_BYTE_OF):
            return bytes(_BYTE_OF[letter] for letter in spelling)
    return text.encode()
