"""The bytes that each token adds to a text."""

import threading
from typing import Any

from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.models.text import special_tokens
from keras_samplers.models.text.stop_strings import StopAutomaton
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


def vocabulary(tokenizer: Tokenizer, by_token: list[bytes]) -> Vocabulary:
    """For constraints, from the result of `token_bytes`."""
    special = set(tokenizer.special_tokens.values())
    inside = [b"" if i in special else x for i, x in enumerate(by_token)]
    ids = [i for i, x in enumerate(inside) if x]
    texts = tokenizer.decode([[token] for token in ids])
    alone = {i: _bytes_of(tokenizer, i, x) for i, x in zip(ids, texts, strict=True)}
    return Vocabulary(inside, {i: x for i, x in alone.items() if x != inside[i]})


class VocabularyCache:
    """Keeps the bytes of the last tokenizer's tokens, and what was made of them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owner: Any = None
        self._token_bytes: list[bytes] = []
        self._vocabulary: Vocabulary | None = None
        self._automaton: StopAutomaton | None = None

    def _use(self, tokenizer: Tokenizer, vocab_size: int) -> list[bytes]:
        if self._owner is not tokenizer.wrapped or len(self._token_bytes) != vocab_size:
            self._token_bytes = token_bytes(tokenizer, vocab_size)
            self._owner, self._vocabulary, self._automaton = (
                tokenizer.wrapped,
                None,
                None,
            )
        return self._token_bytes

    def get(self, tokenizer: Any, vocab_size: int) -> Vocabulary:
        with self._lock:
            known = self._use(tokenizer, vocab_size)
            self._vocabulary = self._vocabulary or vocabulary(tokenizer, known)
            return self._vocabulary

    def stop_automaton(
        self, strings: tuple[str, ...], tokenizer: Tokenizer | None, vocab_size: int
    ) -> StopAutomaton | None:
        if not strings:
            return None
        if tokenizer is None:
            raise ValueError(
                "`stop_strings` need a tokenizer, and this model has none; a "
                f"sampler's `stop_sequences` take ids. Received: stop_strings={strings}"
            )
        with self._lock:
            known = self._use(tokenizer, vocab_size)
            if self._automaton is None or self._automaton.strings != strings:
                self._automaton = StopAutomaton(
                    strings, known, tokenizer.special_tokens
                )
            return self._automaton
