"""Presents the tokenizer that a user gives to `Generator` as a `Tokenizer`."""

import copy
import functools
import itertools
from typing import Any

import keras
import numpy as np

from keras_samplers.arguments.checks import complaint
from keras_samplers.arguments.host_arrays import to_python
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.incremental import SPACED_PUNCTUATION, Unsettled
from keras_samplers.text.prompt_batch import PromptBatch
from keras_samplers.text.tokenizer import Padding, Tokenizer, has_methods

# How many random sequences `unsettled` decodes, and how long they are.
_NUM_TRIALS = 128
_TRIAL_LENGTH = 4


class PlainTokenizer(Tokenizer):
    """A user's tokenizer. A prompt gets only the special tokens that it adds itself.

    Args:
        tokenizer: A `TextVectorization` layer, or an object with the methods `tokenize`
            and `detokenize`, or with `encode` and `decode`.
        name: What an error calls that argument.
    """

    def __init__(self, tokenizer: Any, name: str = "tokenizer") -> None:
        super().__init__(tokenizer)
        if has_methods(tokenizer, "tokenize", "detokenize"):
            self._encode = self._tokenize
            self._decode = tokenizer.detokenize
            if (length := getattr(tokenizer, "sequence_length", None)) is not None:
                self.padding = Padding(
                    length, getattr(tokenizer, "pad_token_id", None) or 0
                )
        elif isinstance(tokenizer, keras.layers.TextVectorization):
            self._encode = self._vectorize
            self._decode = self._join_words
            if length := tokenizer.get_config()["output_sequence_length"]:
                self.padding = Padding(length, 0)
        elif has_methods(tokenizer, "encode", "decode"):
            self._encode = tokenizer.encode
            self._decode = tokenizer.decode
        else:
            expected = (
                "a `TextVectorization` layer, or have the methods `tokenize` and "
                "`detokenize`, or `encode` and `decode`"
            )
            raise TypeError(complaint(name, expected, tokenizer))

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

    def without_clean_up(self) -> Tokenizer:
        option = "clean_up_tokenization_spaces"  # Of Transformers' tokenizers.
        if not getattr(self.wrapped, option, False):
            return self
        plain = copy.copy(self)
        plain._decode = functools.partial(self._decode, **{option: False})
        return plain

    def _tokenize(self, text: str) -> list[int]:
        ids = to_python(self.wrapped.tokenize(text))
        if self.padding is None:
            return ids
        ids = _strip_padding(ids, self.padding.token_id)
        if len(ids) == self.padding.length:
            raise _cut_text("shorter than", len(ids))
        return ids

    def _vectorize(self, text: str) -> list[int]:
        ids = _strip_padding(to_python(self.wrapped([text]))[0], 0)
        is_full = self.padding is not None and len(ids) == self.padding.length
        if is_full and (count := self._counter([text]).shape[1]) > len(ids):
            raise _cut_text("no longer than", count)
        return ids

    @functools.cached_property
    def _counter(self) -> keras.Layer:
        """A `TextVectorization` that splits texts as the user's, and cuts none."""
        config = self.wrapped.get_config()
        splitting = {key: config[key] for key in ("standardize", "split", "ngrams")}
        return keras.layers.TextVectorization(vocabulary=["a"], **splitting)

    def _join_words(self, ids: list[int]) -> str:
        """Undoes a `TextVectorization` layer, in which id 0 is padding."""
        words = self.vocabulary
        return self._separator.join(words[i] for i in ids if 0 < i < len(words))

    @functools.cached_property
    def _separator(self) -> str:
        return "" if self.wrapped.get_config()["split"] == "character" else " "


class TargetTokenizer(PlainTokenizer):
    """The tokenizer of an `EncoderDecoder`'s answers, whose start and end have no text.

    Args:
        tokenizer: As for `PlainTokenizer`.
        start_token_id: The decoder's first input.
        end_token_id: Replaces the tokenizer's own end tokens, unless it is `None`.
    """

    def __init__(
        self, tokenizer: Any, start_token_id: int, end_token_id: int | None
    ) -> None:
        super().__init__(tokenizer)
        self._start_token_id = start_token_id
        if end_token_id is not None:
            self.stop_ids = [end_token_id]

    def has_text(self, token: int) -> bool:
        return token != self._start_token_id and super().has_text(token)

    def encode_targets(
        self, texts: list[str], decoder_prompts: list[list[int]]
    ) -> list[list[int]]:
        """A text may spell the start and the end itself, as in "[start] hi [end]"."""
        targets = []
        for text in texts:
            ids = self._ids(text)
            if ids[:1] == [self._start_token_id]:
                ids = ids[1:]
            has_end = bool(ids) and ids[-1] in self.stop_ids
            targets.append(ids if has_end else ids + self.stop_ids[:1])
        return targets


def _strip_padding(ids: list[int], pad_id: int) -> list[int]:
    while ids and ids[-1] == pad_id:
        ids.pop()
    return ids


def _cut_text(relation: str, num_tokens: int) -> ValueError:
    return ValueError(
        f"A prompt must be {relation} the tokenizer's fixed length, to which it would "
        f"be cut. Received: a prompt of at least {num_tokens} tokens"
    )
