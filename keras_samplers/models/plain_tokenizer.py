"""Presents the tokenizer that a user gives to `Generator` as a `Tokenizer`."""

import itertools
from typing import Any

import keras
import numpy as np

from keras_samplers.arguments.checks import complaint
from keras_samplers.arguments.host_arrays import to_python
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.incremental import SPACED_PUNCTUATION, Unsettled
from keras_samplers.text.prompt_batch import PromptBatch
from keras_samplers.text.tokenizer import Tokenizer, has_methods

# How many random sequences `unsettled` decodes, and how long they are.
_NUM_TRIALS = 128
_TRIAL_LENGTH = 4


class PlainTokenizer(Tokenizer):
    """A user's tokenizer. A prompt gets only the special tokens that it adds itself.

    Args:
        tokenizer: A `TextVectorization` layer, or an object with the methods `tokenize`
            and `detokenize`, or with `encode` and `decode`.
    """

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        if has_methods(tokenizer, "tokenize", "detokenize"):
            self._encode = self._tokenize
            self._decode = tokenizer.detokenize
        elif isinstance(tokenizer, keras.layers.TextVectorization):
            self._encode = self._vectorize
            self._decode = self._join_words
        elif has_methods(tokenizer, "encode", "decode"):
            self._encode = tokenizer.encode
            self._decode = tokenizer.decode
        else:
            expected = (
                "a `TextVectorization` layer, or have the methods `tokenize` and "
                "`detokenize`, or `encode` and `decode`"
            )
            raise TypeError(complaint("tokenizer", expected, tokenizer))

    def encode(self, texts: list[str]) -> PromptBatch:
        return PromptBatch.from_rows([self._encode_one(text) for text in texts])

    def _ids(self, text: str) -> list[int]:
        ids = self._encode_one(text)
        always_added = self._encode_one("")
        return [token for token in ids if token not in always_added]

    def _encode_one(self, text: str) -> list[int]:
        encoding = self._encode(text)  # The library `tokenizers` returns an object.
        return to_python(getattr(encoding, "ids", encoding))

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return [self._decode_one(row) for row in rows]

    def _decode_one(self, ids: list[int]) -> str:
        """Decodes `ids`, and leaves out any that the tokenizer does not have."""
        try:
            return to_python(self._decode(ids)) if ids else ""
        except LookupError:  # It does not state its size, and the model's is larger.
            decodable = []
            if len(ids) > 1:
                decodable = [token for token in ids if self._decode_one([token])]
            if decodable == ids:
                raise
            return self._decode_one(decodable)

    def unsettled(self, vocab_size: int) -> Unsettled:
        """Measures how much earlier text a user's `decode` rewrites, on random ids."""
        uses_decode = has_methods(self.wrapped, "decode")
        if has_methods(self.wrapped, "detokenize") or not uses_decode:
            return Unsettled()
        num_tokens = int(min(vocab_size, self._size))
        rng = np.random.default_rng(0)
        trials = rng.integers(num_tokens, size=(_NUM_TRIALS, _TRIAL_LENGTH)).tolist()
        most_rewritten = 0
        for ids in trials:
            texts = self.decode([ids[: i + 1] for i in range(_TRIAL_LENGTH)])
            texts = [text.rstrip("\ufffd") for text in texts]
            for before, after in itertools.pairwise(texts):
                rewritten = len(before) - common_prefix_length(before, after)
                most_rewritten = max(most_rewritten, rewritten)
        return Unsettled(tuple(SPACED_PUNCTUATION), most_rewritten)

    def _tokenize(self, text: str) -> list[int]:
        ids = to_python(self.wrapped.tokenize(text))
        fixed_length = getattr(self.wrapped, "sequence_length", None)
        if fixed_length is None:
            return ids
        pad_id = getattr(self.wrapped, "pad_token_id", 0)
        return _strip_padding(ids, fixed_length, pad_id)

    def _vectorize(self, text: str) -> list[int]:
        fixed_length = self.wrapped.get_config()["output_sequence_length"]
        return _strip_padding(to_python(self.wrapped([text]))[0], fixed_length, 0)

    def _join_words(self, ids: list[int]) -> str:
        """Undoes a `TextVectorization` layer, in which id 0 is padding."""
        words = self.wrapped.get_vocabulary()
        separator = "" if self.wrapped.get_config()["split"] == "character" else " "
        return separator.join(words[i] for i in ids if 0 < i < len(words))


def _strip_padding(ids: list[int], fixed_length: int | None, pad_id: int) -> list[int]:
    """Removes a tokenizer's padding. Raises if it may have cut the text instead."""
    while ids and ids[-1] == pad_id:
        ids.pop()
    if len(ids) == fixed_length:
        raise ValueError(
            "A prompt must be shorter than the tokenizer's fixed length, to which it "
            f"would be cut. Received: a prompt of at least {fixed_length} tokens"
        )
    return ids
