"""Text through a KerasHub model's own preprocessor."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_samplers._arrays import pad_rows, to_python
from keras_samplers.models.prompts import Prompts
from keras_samplers.models.text.tokenizers import Tokenizer, text_pairs

_CHUNK, _CHUNK_LETTERS = 256, 2**22
# A preprocessor builds itself in its first call, which two threads must not share.
_LOCK = threading.RLock()


def _rows(arrays: dict[str, Any], prefix: str = "") -> list[np.ndarray]:
    ids, mask = (
        np.asarray(ops.convert_to_numpy(arrays[prefix + key]))
        for key in ("token_ids", "padding_mask")
    )
    return [row[real] for row, real in zip(ids, mask.astype(bool), strict=True)]


class CausalPreprocessor(Tokenizer):
    _prefix = ""

    def __init__(self, preprocessor: Any) -> None:
        super().__init__(preprocessor.tokenizer)
        self._preprocessor = preprocessor

    def encode(self, texts: list[str]) -> Prompts:
        return Prompts.of(self._whole(texts, self._prefix))

    def _texts(self, rows: list[list[int]]) -> list[str]:
        texts: list[str] = []
        for start in range(0, len(rows), _CHUNK):
            # A longer first row keeps the batch from being taken for one sequence.
            ids, mask = pad_rows("ids", [[0], *rows[start : start + _CHUNK]])
            keys = (f"{self._prefix}token_ids", f"{self._prefix}padding_mask")
            arrays = dict(zip(keys, (ids, mask), strict=True))
            with _LOCK:
                texts += to_python(self._preprocessor.generate_postprocess(arrays))[1:]
        return texts

    def _ids(self, text: str) -> list[int]:
        return to_python(self.wrapped([text]))[0]

    def preprocess(
        self, inputs: dict[str, Any], length_for: Callable[[int, int], int]
    ) -> Any:
        """The preprocessor's own length would silently cut a prompt, or an answer."""
        arrays, key = self._run(inputs), f"{self._prefix}padding_mask"
        usual = length = arrays[key].shape[-1]
        while (longest := max(map(len, _rows(arrays, self._prefix)))) == length:
            length *= 4
            arrays = self._run(inputs, sequence_length=length)
        wanted = length_for(longest, usual)
        return arrays if wanted == length else self._run(inputs, sequence_length=wanted)

    def _run(self, inputs: Any, **lengths: int) -> dict[str, Any]:
        try:
            with _LOCK:
                return self._preprocessor.generate_preprocess(inputs, **lengths)
        except (KeyError, TypeError) as error:
            given = sorted(inputs) if isinstance(inputs, dict) else "text"
            raise ValueError(
                f"{type(self._preprocessor).__name__} needs other inputs, such as a "
                f"dict with images or audio. {type(error).__name__}: {error}. "
                f"Received: inputs={given}"
            ) from error

    def _whole(self, texts: list[str], prefix: str) -> list[np.ndarray]:
        """The ids of each text. The preprocessor would cut a long one silently."""
        rows: list[np.ndarray] = []
        # Every text of a chunk is padded to the length of the longest.
        longest = max(map(len, texts), default=0)
        size = min(_CHUNK, _CHUNK_LETTERS // (longest + 1) + 1)
        for start in range(0, len(texts), size):
            chunk = texts[start : start + size]
            length = max(map(len, chunk)) + 16
            found = _rows(self._pack(chunk, prefix, length), prefix)
            while max(map(len, found)) == length:
                length *= 4
                found = _rows(self._pack(chunk, prefix, length), prefix)
            rows += found
        if prefix == "decoder_":
            return rows
        # A text that spells the start token must not get a second.
        twice = [getattr(self.wrapped, "start_token_id", None)] * 2
        return [row[1:] if row[:2].tolist() == twice else row for row in rows]

    def _pack(self, texts: list[str], prefix: str, length: int) -> dict[str, Any]:
        return self._run(texts, sequence_length=length)


class Seq2SeqPreprocessor(CausalPreprocessor):
    """A text, or a list of ids, is the encoder's input."""

    _prefix = "decoder_"

    def encode(self, texts: list[str]) -> Prompts:
        return self.read_ids(self._whole(texts, "encoder_"))

    def read_ids(self, rows: list[Any]) -> Prompts:
        return Prompts.of(self._whole([""], "decoder_") * len(rows), rows)

    def preprocess(
        self, inputs: dict[str, Any], length_for: Callable[[int, int], int]
    ) -> Any:
        if "encoder_text" not in inputs:
            return super().preprocess(inputs, length_for)
        sources, starts = text_pairs(inputs)
        return Prompts.of(
            self._whole(starts, "decoder_"), self._whole(sources, "encoder_")
        )

    def _pack(self, texts: list[str], prefix: str, length: int) -> dict[str, Any]:
        blank = [""] * len(texts)
        pair = {"encoder_text": blank, "decoder_text": blank, f"{prefix}text": texts}
        return self._run(
            pair, encoder_sequence_length=length, decoder_sequence_length=length
        )


class RwkvPreprocessor(CausalPreprocessor):
    """RWKV's preprocessor only rearranges the tokens, which its adapter does here."""

    def encode(self, texts: list[str]) -> Prompts:
        return Prompts.of(to_python(self.wrapped(texts)))
