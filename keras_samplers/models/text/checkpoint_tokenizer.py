"""Text for a Hugging Face checkpoint, as Transformers makes and reads it."""

from collections.abc import Callable, Sequence
from typing import Any

from keras_samplers._checks import complaint
from keras_samplers.models.checkpoints.checkpoint import Checkpoint
from keras_samplers.models.prompts import Prompts
from keras_samplers.models.text.hugging_face import HuggingFaceTokenizer
from keras_samplers.models.text.incremental import SPACED_PUNCTUATION, Unsettled
from keras_samplers.models.text.tokenizers import Tokenizer, text_pairs


class CheckpointTokenizer(Tokenizer):
    """Uses the checkpoint's `tokenizer.json`, and the start token of its configs.

    Args:
        checkpoint: One that has a `tokenizer.json`.
        seq2seq: Whether a text is the encoder's input.
        preprocessor: KerasHub's, if any, which still serves images and audio.
    """

    wrapped: HuggingFaceTokenizer

    def __init__(
        self, checkpoint: Checkpoint, seq2seq: bool, preprocessor: Tokenizer | None
    ) -> None:
        super().__init__(checkpoint.tokenizer)
        self.seq2seq, self._preprocessor = seq2seq, preprocessor
        self.stop_ids = self.wrapped.stop_ids
        self.special_tokens = self.wrapped.special_tokens
        start = checkpoint.token_id("decoder_start_token_id") if seq2seq else None
        start = checkpoint.token_id("bos_token_id") if start is None else start
        if start is None:
            start = self.special_tokens.get(self.named_tokens.get("bos_token", ""))
        self._start = [] if start is None else [start]

    @property
    def named_tokens(self) -> dict[str, str]:
        return self.wrapped.named_tokens

    def encode(self, texts: list[str]) -> Prompts:
        return self.read_ids([ids or self._start for ids in self.wrapped.encode(texts)])

    def read_ids(self, rows: list[Any]) -> Prompts:
        if self.seq2seq:
            return Prompts.of([self._start] * len(rows), rows)
        return Prompts.of(rows)

    def read_pairs(self, inputs: dict[str, Any], whole: bool = False) -> Prompts:
        """From `encoder_text` and `decoder_text`, which ends only if it is `whole`."""
        sources, starts = text_pairs(inputs)
        targets = self.wrapped.encode(starts)
        if not whole:
            targets = [
                ids[: len(ids) - (ids[-1] in self.stop_ids)] if text and ids else []
                for text, ids in zip(starts, targets, strict=True)
            ]
        return Prompts.of(
            [self._start + x for x in targets], self.wrapped.encode(sources)
        )

    def encode_targets(
        self, texts: list[str], starts: list[list[int]]
    ) -> list[list[int]]:
        labels = self.wrapped.encode(texts)
        # A decoder that has begun has had the special tokens that go before a text.
        opening = [x for x in self.wrapped.encode([""])[0] if x not in self.stop_ids]
        return [
            ids[len(opening) :] if len(start) > len(self._start) else ids
            for ids, start in zip(labels, starts, strict=True)
        ]

    def preprocess(
        self, inputs: dict[str, Any], length_for: Callable[[int, int], int]
    ) -> Any:
        if self.seq2seq and "encoder_text" in inputs:
            return self.read_pairs(inputs)
        if self._preprocessor is None:
            expected = (
                "a dict with 'encoder_text'" if self.seq2seq else "text, not a dict"
            )
            raise TypeError(complaint("inputs", expected, inputs))
        return self._preprocessor.preprocess(inputs, length_for)

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        return self.wrapped.encode_parts(parts)

    def _ids(self, text: str) -> list[int]:
        return self.encode_parts([text])

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return self.wrapped.decode(rows)

    def has_text(self, token: int) -> bool:
        return self.wrapped.has_text(token)

    def unsettled(self, vocab_size: int) -> Unsettled:
        rewritten = tuple(SPACED_PUNCTUATION) if self.wrapped.cleans_up else ()
        return Unsettled(rewritten, is_byte=self.wrapped.is_byte)
