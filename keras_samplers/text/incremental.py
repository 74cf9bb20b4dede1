"""Detokenizes a growing sequence at a cost that is linear in its length."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from keras_samplers.text.common_prefix import common_prefix_length

# The replacements that Transformers' `clean_up_tokenization_spaces` makes, in order.
SPACED_PUNCTUATION = {
    " .": ".",
    " ?": "?",
    " !": "!",
    " ,": ",",
    " ' ": "'",
    " n't": "n't",
    " 'm": "'m",
    " 's": "'s",
    " 've": "'ve",
    " 're": "'re",
}
# A token's text depends on the tokens before it, so this many are decoded again.
_CONTEXT_TOKENS = 6
# An unfinished UTF-8 character decodes to at most this many replacement characters.
_MAX_REPLACEMENTS = 3


class Unsettled(NamedTuple):
    """Says which end of a decoded text a later token may still change.

    A stream holds that end back.

    Attributes:
        beginnings_of: Hold back an end of the text that begins one of these strings.
        characters: Always hold back this many characters.
    """

    beginnings_of: Sequence[str] = ()
    characters: int = 0


def partial_match_length(text: str, strings: Iterable[str]) -> int:
    """The length of the longest end of `text` that begins one of `strings`."""
    lengths = (
        length
        for string in strings
        for length in range(1, len(string))
        if text.endswith(string[:length])
    )
    return max(lengths, default=0)


class IncrementalDetokenizer:
    """Returns an answer's text in pieces, as soon as no later token can change them.

    It decodes only a sliding window of the last few ids. `Tokenizer.has_text` must hold
    for all the ids that it is given.

    Args:
        decode: Turns a list of ids into text.
        unsettled: What to hold back.
        prompt: The ids that the answer continues.
    """

    def __init__(
        self,
        decode: Callable[[list[int]], str],
        unsettled: Unsettled,
        prompt: list[int],
    ) -> None:
        self._decode = decode
        self._unsettled = unsettled
        self._window = list(prompt)
        # The start of the window's text that is the prompt's, or was already returned.
        self._old_text = decode(prompt)

    def extend(self, ids: list[int]) -> str:
        """Takes the newly generated ids, and returns the text that is now settled."""
        self._window += ids
        if not ids:
            return ""
        text = self._decode(self._window)
        start = common_prefix_length(self._old_text, text)
        end = max(self._settled_length(text), start)
        if end > start:
            self._old_text = text[:end]
            if len(self._window) > 2 * _CONTEXT_TOKENS:
                self._slide_window(text, end)
        return text[start:end]

    def _settled_length(self, text: str) -> int:
        """How many characters at the start of `text` no later token can change."""
        end = max(len(text.rstrip("\ufffd")), len(text) - _MAX_REPLACEMENTS)
        end = max(min(end, len(text) - self._unsettled.characters), 0)
        return end - partial_match_length(text[:end], self._unsettled.beginnings_of)

    def _slide_window(self, text: str, settled_length: int) -> None:
        """Drops the window's first ids, if the rest gives all the text held back."""
        tail_ids = self._window[-_CONTEXT_TOKENS:]
        tail = self._decode(tail_ids)
        held_back = len(text) - settled_length
        if len(tail) > held_back and tail.endswith(text[settled_length - 1 :]):
            self._window = tail_ids
            self._old_text = tail[: len(tail) - held_back]
