"""`CheckpointTokenizer`: builds a checkpoint's prompts as Transformers does."""

import copy
from collections.abc import Sequence
from typing import Any

from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.text.hugging_face.checkpoint import Checkpoint
from keras_samplers.text.hugging_face.fast_tokenizer import FastTokenizer
from keras_samplers.text.incremental import SPACED_PUNCTUATION, Unsettled
from keras_samplers.text.prompt_batch import IdRows, PromptBatch
from keras_samplers.text.tokenizer import BufferLengthRule, Tokenizer, text_pairs


class CheckpointTokenizer(Tokenizer):
    """Uses a checkpoint's `tokenizer.json`, and the start token of its configs.

    Args:
        checkpoint: A checkpoint that has a `tokenizer.json`.
        seq2seq: Whether the model is an encoder-decoder. Then a text is the encoder's
            input, and the prompt is the decoder's start token.
        preprocessor: The model's KerasHub preprocessor, if any. Inputs with images or
            audio still go through it.
    """

    wrapped: FastTokenizer

    def __init__(
        self, checkpoint: Checkpoint, seq2seq: bool, preprocessor: Tokenizer | None
    ) -> None:
        super().__init__(checkpoint.tokenizer)
        self.seq2seq = seq2seq
        self.stop_ids = self.wrapped.stop_ids
        self.special_tokens = self.wrapped.special_tokens
        self._preprocessor = preprocessor
        start_id = checkpoint.token_id("decoder_start_token_id") if seq2seq else None
        if start_id is None:
            start_id = checkpoint.token_id("bos_token_id")
        if start_id is None:
            start_id = self.special_tokens.get(self.named_tokens.get("bos_token", ""))
        self._start_ids = [] if start_id is None else [start_id]

    @property
    def named_tokens(self) -> dict[str, str]:
        return self.wrapped.named_tokens

    @property
    def missing_named_tokens(self) -> dict[str, str]:
        return {
            name: text
            for name, text in self.named_tokens.items()
            if text and self.wrapped.token_to_id(text) is None
        }

    def encode(self, texts: list[str]) -> PromptBatch:
        # A text that gives no token at all becomes the start token.
        rows = [ids or self._start_ids for ids in self.wrapped.encode(texts)]
        return self.read_ids(rows)

    def read_ids(self, rows: IdRows) -> PromptBatch:
        if self.seq2seq:
            return PromptBatch.from_rows([self._start_ids] * len(rows), sources=rows)
        return PromptBatch.from_rows(rows)

    def encode_pairs(
        self, inputs: dict[str, Any], keep_end_token: bool = False
    ) -> PromptBatch:
        """Encodes a dict with `encoder_text` and, optionally, `decoder_text`.

        Args:
            inputs: The dict, with a list of texts under each key.
            keep_end_token: Whether each `decoder_text` is a complete target, as in
                training. If not, it only begins the answer, and gets no end token.
        """
        encoder_texts, decoder_texts = text_pairs(inputs)
        decoder_rows = []
        encoded = self.wrapped.encode(decoder_texts)
        for text, ids in zip(decoder_texts, encoded, strict=True):
            if not keep_end_token:
                if not text:
                    ids = []
                elif ids and ids[-1] in self.stop_ids:
                    ids = ids[:-1]
            decoder_rows.append(self._start_ids + ids)
        sources = self.wrapped.encode(encoder_texts)
        return PromptBatch.from_rows(decoder_rows, sources)

    def encode_targets(
        self, texts: list[str], decoder_prompts: list[list[int]]
    ) -> list[list[int]]:
        labels = self.wrapped.encode(texts)
        # A decoder prompt that goes beyond the start token already holds the special
        # tokens that the tokenizer puts before a text.
        added_ids = self.wrapped.encode([""])[0]
        opening = sum(token not in self.stop_ids for token in added_ids)
        return [
            ids[opening:] if len(prompt) > len(self._start_ids) else ids
            for ids, prompt in zip(labels, decoder_prompts, strict=True)
        ]

    def preprocess(
        self, inputs: dict[str, Any], length_for: BufferLengthRule
    ) -> PromptBatch | dict[str, Tensor]:
        if self.seq2seq and "encoder_text" in inputs:
            return self.encode_pairs(inputs)
        if self._preprocessor is not None:
            return self._preprocessor.preprocess(inputs, length_for)
        expected = "a dict with 'encoder_text'" if self.seq2seq else "text, not a dict"
        raise TypeError(complaint("inputs", expected, inputs))

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        return self.wrapped.encode_parts(parts)

    def _add_special_tokens(self, ids: dict[str, int]) -> None:
        self.wrapped = self.wrapped.with_special_tokens(tuple(ids))
        self.special_tokens = self.wrapped.special_tokens

    def _ids(self, text: str) -> list[int]:
        return self.encode_parts([text])

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return self.wrapped.decode(rows)

    def has_text(self, token: int) -> bool:
        return self.wrapped.has_text(token)

    def unsettled(self, vocab_size: int) -> Unsettled:
        rewritten = tuple(SPACED_PUNCTUATION) if self.wrapped.cleans_up_spaces else ()
        return Unsettled(rewritten)

    def without_clean_up(self) -> Tokenizer:
        if not self.wrapped.cleans_up_spaces:
            return self
        plain = copy.copy(self)
        plain.wrapped = copy.copy(self.wrapped)
        plain.wrapped.cleans_up_spaces = False
        return plain
