"""Presents the preprocessor of a KerasHub task as a `Tokenizer`."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_samplers.arguments.host_arrays import pad_rows, to_python
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.text.prompt_batch import PromptBatch
from keras_samplers.text.tokenizer import Tokenizer, text_pairs

# The most that one call of a preprocessor gets.
_MAX_ROWS = 256
_MAX_CHARACTERS = 2**22
# A preprocessor builds itself in its first call, which two threads must not share.
_LOCK = threading.RLock()


def _unpadded_rows(arrays: dict[str, Tensor], key_prefix: str) -> list[np.ndarray]:
    """Returns the real token ids of each row of a preprocessor's output."""
    ids = np.asarray(ops.convert_to_numpy(arrays[f"{key_prefix}token_ids"]))
    mask = np.asarray(ops.convert_to_numpy(arrays[f"{key_prefix}padding_mask"]))
    return [row[is_real] for row, is_real in zip(ids, mask.astype(bool), strict=True)]


class CausalPreprocessor(Tokenizer):
    """The preprocessor of a causal model.

    A preprocessor silently cuts a text to its sequence length. So wherever a text fills
    that length, this class runs it again with a longer one.
    """

    _buffer_prefix = (
        ""  # Of the keys that the generated tokens have in KerasHub's dicts.
    )

    def __init__(self, preprocessor: keras.Layer) -> None:
        super().__init__(preprocessor.tokenizer)
        self._preprocessor = preprocessor

    def encode(self, texts: list[str]) -> PromptBatch:
        return PromptBatch.from_rows(self._encode_uncut(texts, self._buffer_prefix))

    def _texts(self, rows: list[list[int]]) -> list[str]:
        texts: list[str] = []
        for start in range(0, len(rows), _MAX_ROWS):
            # The extra first row keeps KerasHub from taking the batch for one sequence.
            ids, mask = pad_rows("ids", [[0], *rows[start : start + _MAX_ROWS]])
            arrays = {
                f"{self._buffer_prefix}token_ids": ids,
                f"{self._buffer_prefix}padding_mask": mask,
            }
            with _LOCK:
                texts += to_python(self._preprocessor.generate_postprocess(arrays))[1:]
        return texts

    def _ids(self, text: str) -> list[int]:
        return to_python(self.wrapped([text]))[0]

    def preprocess(
        self, inputs: dict[str, Any], length_for: Callable[[int, int], int]
    ) -> PromptBatch | dict[str, Tensor]:
        """Chooses a length that cuts neither a prompt nor its answer."""
        arrays = self._run(inputs)
        default_length = arrays[f"{self._buffer_prefix}padding_mask"].shape[-1]
        length = default_length
        while True:
            longest_prompt = max(map(len, _unpadded_rows(arrays, self._buffer_prefix)))
            if longest_prompt != length:
                break
            length *= 4
            arrays = self._run(inputs, sequence_length=length)
        buffer_length = length_for(longest_prompt, default_length)
        if buffer_length == length:
            return arrays
        return self._run(inputs, sequence_length=buffer_length)

    def _run(
        self, inputs: list[str] | dict[str, Any], **lengths: int
    ) -> dict[str, Tensor]:
        """Calls `generate_preprocess`, and explains an error from missing inputs."""
        try:
            with _LOCK:
                return self._preprocessor.generate_preprocess(inputs, **lengths)
        except (KeyError, TypeError) as error:
            received = sorted(inputs) if isinstance(inputs, dict) else "text"
            raise ValueError(
                f"{type(self._preprocessor).__name__} needs other inputs, such as a "
                f"dict with images or audio. {type(error).__name__}: {error}. "
                f"Received: inputs={received}"
            ) from error

    def _encode_uncut(self, texts: list[str], key_prefix: str) -> list[np.ndarray]:
        """Returns all the ids of each text, with the model's special tokens.

        `key_prefix` is `""`, or for a seq2seq model `"encoder_"` or `"decoder_"`.
        """
        rows: list[np.ndarray] = []
        # Every text of a chunk is padded to the length of the longest.
        longest_text = max(map(len, texts), default=0)
        chunk_size = min(_MAX_ROWS, _MAX_CHARACTERS // (longest_text + 1) + 1)
        for start in range(0, len(texts), chunk_size):
            rows += self._encode_chunk(texts[start : start + chunk_size], key_prefix)
        if key_prefix == "decoder_":
            return rows
        # A text that begins with the start token must not get a second one.
        two_starts = [getattr(self.wrapped, "start_token_id", None)] * 2
        return [row[1:] if row[:2].tolist() == two_starts else row for row in rows]

    def _encode_chunk(self, texts: list[str], key_prefix: str) -> list[np.ndarray]:
        length = max(map(len, texts)) + 16
        while True:
            arrays = self._run_on_texts(texts, key_prefix, length)
            rows = _unpadded_rows(arrays, key_prefix)
            if max(map(len, rows)) != length:
                return rows
            length *= 4

    def _run_on_texts(
        self, texts: list[str], key_prefix: str, length: int
    ) -> dict[str, Tensor]:
        return self._run(texts, sequence_length=length)


class Seq2SeqPreprocessor(CausalPreprocessor):
    """The preprocessor of a seq2seq model. A text or a list of ids is a source."""

    _buffer_prefix = "decoder_"

    def encode(self, texts: list[str]) -> PromptBatch:
        return self.read_ids(self._encode_uncut(texts, "encoder_"))

    def read_ids(self, rows: Sequence[Sequence[int] | np.ndarray]) -> PromptBatch:
        (decoder_start,) = self._encode_uncut([""], "decoder_")
        return PromptBatch.from_rows([decoder_start] * len(rows), rows)

    def preprocess(
        self, inputs: dict[str, Any], length_for: Callable[[int, int], int]
    ) -> PromptBatch | dict[str, Tensor]:
        if "encoder_text" not in inputs:
            return super().preprocess(inputs, length_for)
        encoder_texts, decoder_texts = text_pairs(inputs)
        return PromptBatch.from_rows(
            self._encode_uncut(decoder_texts, "decoder_"),
            self._encode_uncut(encoder_texts, "encoder_"),
        )

    def _run_on_texts(
        self, texts: list[str], key_prefix: str, length: int
    ) -> dict[str, Tensor]:
        blanks = [""] * len(texts)
        inputs = {"encoder_text": blanks, "decoder_text": blanks}
        inputs[f"{key_prefix}text"] = texts
        return self._run(
            inputs, encoder_sequence_length=length, decoder_sequence_length=length
        )


class RwkvPreprocessor(CausalPreprocessor):
    """RWKV's preprocessor. It only rearranges tokens, which `RwkvAdapter` does too."""

    def encode(self, texts: list[str]) -> PromptBatch:
        return PromptBatch.from_rows(to_python(self.wrapped(texts)))
