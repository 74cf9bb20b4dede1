"""The tokenizer that a user gives to `Generator`."""

import itertools
from typing import Any

import keras
import numpy as np

from keras_samplers._answers import shared_length
from keras_samplers._arrays import to_python
from keras_samplers._checks import complaint
from keras_samplers.models.prompts import Prompts
from keras_samplers.models.text import special_tokens
from keras_samplers.models.text.incremental import SPACED_PUNCTUATION, Unsettled
from keras_samplers.models.text.tokenizers import Tokenizer, has_methods


class PlainTokenizer(Tokenizer):
    """A tokenizer on its own. It adds no start token that it does not add itself."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        if has_methods(tokenizer, "tokenize", "detokenize"):
            self._encode, self._decode = self._tokenize, tokenizer.detokenize
        elif isinstance(tokenizer, keras.layers.TextVectorization):
            self._encode, self._decode = self._vectorize, self._look_up
        elif has_methods(tokenizer, "encode", "decode"):
            self._encode, self._decode = tokenizer.encode, tokenizer.decode
        else:
            expected = (
                "a `TextVectorization` layer, or have the methods `tokenize` and "
                "`detokenize`, or `encode` and `decode`"
            )
            raise TypeError(complaint("tokenizer", expected, tokenizer))

    def encode(self, texts: list[str]) -> Prompts:
        return Prompts.of([self._encoded(text) for text in texts])

    def _ids(self, text: str) -> list[int]:
        ids, added = (self._encoded(x) for x in (text, ""))
        return [token for token in ids if token not in added]

    def _encoded(self, text: str) -> list[int]:
        found = self._encode(text)
        return to_python(getattr(found, "ids", found))

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return [self._text(row) for row in rows]

    def _text(self, ids: list[int]) -> str:
        try:
            return to_python(self._decode(ids)) if ids else ""
        except LookupError:  # It does not say its size, and the model's is larger.
            known = [token for token in ids if len(ids) > 1 and self._text([token])]
            if known == ids:
                raise
            return self._text(known)

    def unsettled(self, vocab_size: int) -> Unsettled:
        """Of a `decode` that is the user's, only a trial tells how much it rewrites."""
        if has_methods(self.wrapped, "detokenize") or not has_methods(
            self.wrapped, "decode"
        ):
            return Unsettled()

        def is_byte(token: int) -> bool:
            return special_tokens.is_byte(self._spelling(token))

        rewritten, size = 0, int(min(vocab_size, self._size))
        for ids in np.random.default_rng(0).integers(size, size=(128, 4)).tolist():
            if not any(map(is_byte, ids)):
                texts = self.decode([ids[:n] for n in range(1, 5)])
                for old, new in itertools.pairwise(x.rstrip("\ufffd") for x in texts):
                    rewritten = max(rewritten, len(old) - shared_length(old, new))
        return Unsettled(tuple(SPACED_PUNCTUATION), rewritten, is_byte)

    def _tokenize(self, text: str) -> list[int]:
        ids = to_python(self.wrapped.tokenize(text))
        if (length := getattr(self.wrapped, "sequence_length", None)) is None:
            return ids
        return _unpadded(ids, length, getattr(self.wrapped, "pad_token_id", 0))

    def _vectorize(self, text: str) -> list[int]:
        length = self.wrapped.get_config()["output_sequence_length"]
        return _unpadded(to_python(self.wrapped([text]))[0], length, 0)

    def _look_up(self, ids: list[int]) -> str:
        words = self.wrapped.get_vocabulary()
        gap = "" if self.wrapped.get_config()["split"] == "character" else " "
        return gap.join(words[i] for i in ids if 0 < i < len(words))


def _unpadded(ids: list[int], length: int | None, padding: int) -> list[int]:
    """`ids` from a tokenizer that pads, and silently cuts, to `length`."""
    while ids and ids[-1] == padding:
        ids.pop()
    if len(ids) == length:
        raise ValueError(
            "A prompt must be shorter than the tokenizer's fixed length, to which it "
            f"would be cut. Received: a prompt of at least {length} tokens"
        )
    return ids
