"""Rebuilds the tokenizer that a file's manifest holds, in one of two forms.

- The texts of a Hugging Face checkpoint's files, by name: `tokenizer.json`, and the
  configs that go with it. A converted tokenizer may also have `hidden_ids`.
- A SentencePiece model, with the keys that `SentencePieceTokenizer` describes.
"""

import base64
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_samplers.arguments.checks import complaint
from keras_samplers.text.hugging_face.checkpoint import Checkpoint
from keras_samplers.text.hugging_face.checkpoint_tokenizer import CheckpointTokenizer
from keras_samplers.text.prompt_batch import PromptBatch
from keras_samplers.text.tokenizer import Padding, Tokenizer

StoredTokenizer: TypeAlias = dict[str, Any]  # A JSON object.


def from_stored(stored: StoredTokenizer | None, seq2seq: bool) -> Tokenizer | None:
    """The tokenizer for `Manifest.tokenizer`, or `None` if the file has none."""
    if stored is None:
        return None
    try:
        if "tokenizer.json" in stored:
            return JsonTokenizer(stored, seq2seq)
        return SentencePieceTokenizer(stored)
    except ImportError as error:
        raise ImportError(
            f"This file's tokenizer needs `pip install {error.name}`. Received: {error}"
        ) from error


class JsonTokenizer(CheckpointTokenizer):
    """A stored `tokenizer.json`, in which any `hidden_ids` add nothing to a text."""

    def __init__(self, stored: StoredTokenizer, seq2seq: bool) -> None:
        files = dict(stored)
        self._hidden_ids = frozenset(files.pop("hidden_ids", ()))
        super().__init__(Checkpoint(files), seq2seq, None)

    def has_text(self, token: int) -> bool:
        return super().has_text(token) and token not in self._hidden_ids


class SourceTokenizer(Tokenizer):
    """Reads an `EncoderDecoder`'s source texts, within the original's fixed length.

    Args:
        tokenizer: The stored copy. Without one, texts are refused: the tokenizer of the
            answers would give them other ids.
        padding: What the original pads its texts to.
    """

    def __init__(self, tokenizer: Tokenizer | None, padding: Padding | None) -> None:
        super().__init__(tokenizer)
        self.padding = padding

    def encode(self, texts: list[str]) -> PromptBatch:
        if self.wrapped is None:
            expected = "token ids, not text, since this file has no source tokenizer"
            raise TypeError(complaint("inputs", expected, texts))
        prompts = self.wrapped.encode(texts)
        longest = prompts.lengths.max(initial=0)
        if self.padding is not None and longest > self.padding.length:
            raise ValueError(
                "A source must be no longer than the tokenizer's fixed length, "
                f"{self.padding.length}. Received: a source of {longest} tokens"
            )
        return prompts

    def _ids(self, text: str) -> list[int]:
        return self.wrapped.encode_parts([text])

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return self.wrapped.decode(rows)


class SentencePieceTokenizer(Tokenizer):
    """A SentencePiece model, with the tokens that a KerasHub preprocessor adds.

    Args:
        stored: A dict with these keys:

            - `sentencepiece`: the serialized model, in base64.
            - `before`, `after`: the ids to put around each text.
            - `decoder_start`: the ids with which a seq2seq model's decoder starts, or
              `None` for a causal model.
            - `hidden_ids`: the special ids that add nothing to a decoded text.
            - `stop_ids`, `special_tokens`, `named_tokens`: as in `Tokenizer`.
    """

    def __init__(self, stored: StoredTokenizer) -> None:
        import sentencepiece

        proto = base64.b64decode(stored["sentencepiece"])
        super().__init__(sentencepiece.SentencePieceProcessor(model_proto=proto))
        self._stored = stored
        self.stop_ids = stored["stop_ids"]
        self.special_tokens = stored["special_tokens"]
        self.vocabulary = self.wrapped.id_to_piece(list(range(len(self.wrapped))))

    @property
    def named_tokens(self) -> dict[str, str]:
        return self._stored["named_tokens"]

    def encode(self, texts: list[str]) -> PromptBatch:
        rows = []
        for text in texts:
            ids = self._ids(text)
            # A text that spells the start token must not get a second one.
            if ids[:1] != self._stored["before"]:
                ids = self._stored["before"] + ids
            rows.append(ids + self._stored["after"])
        return self.read_ids(rows)

    def read_ids(self, rows: Sequence[Sequence[int] | np.ndarray]) -> PromptBatch:
        decoder_start = self._stored["decoder_start"]
        if decoder_start is None:
            return PromptBatch.from_rows(rows)
        return PromptBatch.from_rows([decoder_start] * len(rows), rows)

    def has_text(self, token: int) -> bool:
        return super().has_text(token) and token not in self._stored["hidden_ids"]

    def _ids(self, text: str) -> list[int]:
        return self.wrapped.encode(text)

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return [self.wrapped.decode(row) for row in rows]
