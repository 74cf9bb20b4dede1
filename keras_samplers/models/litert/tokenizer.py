"""The tokenizer inside a file, from the texts that its manifest holds."""

import base64
from typing import Any

from keras_samplers.models.checkpoints.checkpoint import Checkpoint
from keras_samplers.models.prompts import Prompts
from keras_samplers.models.text.checkpoint_tokenizer import CheckpointTokenizer
from keras_samplers.models.text.tokenizers import Tokenizer


def from_stored(stored: dict[str, Any] | None, seq2seq: bool) -> Tokenizer | None:
    if stored is None:
        return None
    try:
        if "tokenizer.json" in stored:
            return CheckpointTokenizer(Checkpoint(stored), seq2seq, None)
        return SentencePieceTokenizer(stored)
    except ImportError as error:
        raise ImportError(
            f"This file's tokenizer needs `pip install {error.name}`. Received: {error}"
        ) from error


class SentencePieceTokenizer(Tokenizer):
    """A SentencePiece model, with the tokens that a KerasHub preprocessor adds."""

    def __init__(self, stored: dict[str, Any]) -> None:
        import sentencepiece

        proto = base64.b64decode(stored["sentencepiece"])
        super().__init__(sentencepiece.SentencePieceProcessor(model_proto=proto))
        self._stored = stored
        self.stop_ids, self.special_tokens = (
            stored["stop_ids"],
            stored["special_tokens"],
        )
        self.vocabulary = self.wrapped.id_to_piece(list(range(len(self.wrapped))))

    @property
    def named_tokens(self) -> dict[str, str]:
        return self._stored["named_tokens"]

    def encode(self, texts: list[str]) -> Prompts:
        before, after = self._stored["before"], self._stored["after"]
        rows = [self._ids(text) for text in texts]
        # A text that spells the start token must not get a second.
        return self.read_ids([before * (x[:1] != before) + x + after for x in rows])

    def read_ids(self, rows: list[Any]) -> Prompts:
        if (start := self._stored["decoder_start"]) is None:
            return Prompts.of(rows)
        return Prompts.of([start] * len(rows), rows)

    def has_text(self, token: int) -> bool:
        return super().has_text(token) and token not in self._stored["hidden_ids"]

    def _ids(self, text: str) -> list[int]:
        return self.wrapped.encode(text)

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return [self.wrapped.decode(row) for row in rows]
