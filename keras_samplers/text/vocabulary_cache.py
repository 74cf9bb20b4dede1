"""`VocabularyCache`: keeps tables that take a pass over all of a tokenizer's tokens."""

import threading

from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.text.stop_strings import StopAutomaton
from keras_samplers.text.token_bytes import bytes_by_token, constraint_vocabulary
from keras_samplers.text.tokenizer import Tokenizer


class VocabularyCache:
    """Keeps the bytes of a tokenizer's tokens, and what was last built from them.

    It holds those of one tokenizer at a time. Threads may share it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A `Tokenizer` is made for each call, so the one that it wraps is the key.
        self._wrapped_tokenizer: object = None
        self._token_bytes: list[bytes] = []
        self._vocabulary: Vocabulary | None = None
        self._stop_automaton: StopAutomaton | None = None

    def get(self, tokenizer: Tokenizer | None, vocab_size: int) -> Vocabulary:
        """The vocabulary for constraints. The caller has checked for a tokenizer."""
        assert tokenizer is not None
        with self._lock:
            self._switch_to(tokenizer, vocab_size)
            if self._vocabulary is None:
                self._vocabulary = constraint_vocabulary(tokenizer, self._token_bytes)
            return self._vocabulary

    def stop_automaton(
        self, strings: tuple[str, ...], tokenizer: Tokenizer | None, vocab_size: int
    ) -> StopAutomaton | None:
        """The automaton for these stop strings, or `None` if there are none."""
        if not strings:
            return None
        if tokenizer is None:
            raise ValueError(
                "`stop_strings` need a tokenizer, and this model has none; a "
                f"sampler's `stop_sequences` take ids. Received: stop_strings={strings}"
            )
        with self._lock:
            self._switch_to(tokenizer, vocab_size)
            if self._stop_automaton is None or self._stop_automaton.strings != strings:
                self._stop_automaton = StopAutomaton(
                    strings, self._token_bytes, tokenizer.special_tokens
                )
            return self._stop_automaton

    def _switch_to(self, tokenizer: Tokenizer, vocab_size: int) -> None:
        """Starts again if the tokenizer or the size is not that of the last use."""
        same_tokenizer = self._wrapped_tokenizer is tokenizer.wrapped
        if same_tokenizer and len(self._token_bytes) == vocab_size:
            return
        self._token_bytes = bytes_by_token(tokenizer, vocab_size)
        self._wrapped_tokenizer = tokenizer.wrapped
        self._vocabulary = None
        self._stop_automaton = None
