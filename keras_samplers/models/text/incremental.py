"""Detokenizes a growing sequence at a cost that is linear in its length."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_samplers._answers import shared_length

# What Transformers' `clean_up_tokenization_spaces` rewrites.
SPACED_PUNCTUATION = {f" {x}": x for x in (".", "?", "!", ",")} | {" ' ": "'"}
SPACED_PUNCTUATION |= {f" {x}": x for x in ("n't", "'m", "'s", "'ve", "'re")}
_CONTEXT = 6  # Tokens that are decoded again, since a token's text depends on them.
_PARTIAL = 3  # The most replacement characters that one unfinished character shows.


class Unsettled(NamedTuple):
    """Which end of a tokenizer's text a further token may still change.

    Attributes:
        beginnings_of: An end that is the beginning of one of these.
        characters: This many characters.
        is_byte: The text of the last tokens for which this holds.
    """

    beginnings_of: Sequence[str] = ()
    characters: int = 0
    is_byte: Callable[[int], bool] = lambda token: False


class IncrementalText:
    """Hands out the text after a prompt, as far as no later token can change it.

    It decodes a window of the last few ids. All ids that it is given must have text.
    """

    def __init__(
        self,
        decode: Callable[[list[int]], str],
        unsettled: Unsettled,
        prompt: list[int],
    ) -> None:
        self._decode, self._unsettled = decode, unsettled
        self._window = list(prompt)
        self._known = decode(prompt)  # The start of the window's text that is not new.

    def extend(self, ids: list[int]) -> str:
        """The text that `ids` settle."""
        self._window += ids
        if not ids or self._unsettled.is_byte(ids[-1]):
            return ""
        text = self._decode(self._window)
        start = shared_length(self._known, text)
        end = max(self._settled_length(text), start)
        if end > start:
            self._known = text[:end]
            if len(self._window) > 2 * _CONTEXT:
                self._slide(text, end)
        return text[start:end]

    def _settled_length(self, text: str) -> int:
        end = max(len(text.rstrip("\ufffd")), len(text) - _PARTIAL)
        end = max(min(end, len(text) - self._unsettled.characters), 0)
        held = (
            length
            for whole in self._unsettled.beginnings_of
            for length in range(1, len(whole))
            if text.endswith(whole[:length], 0, end)
        )
        return end - max(held, default=0)

    def _slide(self, text: str, end: int) -> None:
        """Drops the window's first ids, if the rest holds all the pending text."""
        tail, pending = self._decode(self._window[-_CONTEXT:]), len(text) - end
        if len(tail) > pending and tail.endswith(text[end - 1 :]):
            self._window, self._known = (
                self._window[-_CONTEXT:],
                tail[: len(tail) - pending],
            )
