"""Text to token ids and back, with whichever tokenizer the model has."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._checks import complaint, is_integer
from keras_samplers.models.prompts import Prompts


def to_python(x: Any) -> Any:
    """Tensors and arrays as nested lists, with bytes as text."""
    if backend.is_ragged(x):
        x = x.to_list()
    elif ops.is_tensor(x):
        x = np.asarray(ops.convert_to_numpy(x))
    if isinstance(x, np.ndarray | np.generic):
        if x.dtype.kind not in "OS":
            return x.tolist()
        x = x.tolist()
    if isinstance(x, list | tuple):
        return [to_python(item) for item in x]
    return x.decode("utf-8", "replace") if isinstance(x, bytes) else x


class Tokenizer(abc.ABC):
    """A tokenizer, with the special tokens that a model wants around a prompt."""

    def __init__(self, tokenizer: Any) -> None:
        self.wrapped = tokenizer

    @abc.abstractmethod
    def encode(self, texts: list[str]) -> Prompts: ...

    @abc.abstractmethod
    def decode(self, rows: Sequence[list[int]]) -> list[str]:
        """The text of each row, without special tokens."""

    def stop_ids(self) -> list[int]:
        """The tokens with which the model ends a text."""
        names = ("end_token_id", "end_token2_id", "eos_token_id", "eot_token")
        found: list[Any] = [getattr(self.wrapped, name, None) for name in names]
        return list(dict.fromkeys(int(x) for x in found if is_integer(x)))

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        """The tokens as the vocabulary spells them; empty if it will not say."""
        tokenizer = self.wrapped
        if _has(tokenizer, "get_vocab"):
            tokens = tokenizer.get_vocab()
        elif _has(tokenizer, "get_vocabulary"):
            tokens = getattr(tokenizer, "vocabulary", None)
            tokens = (
                tokens if isinstance(tokens, Mapping) else tokenizer.get_vocabulary()
            )
        else:
            return []
        if not isinstance(tokens, Mapping):
            return [str(token) for token in tokens]
        by_id = {i: token for token, i in tokens.items()}
        return [by_id.get(i, "") for i in range(max(by_id) + 1)]

    def read_ids(self, rows: list[Any]) -> Prompts:
        return Prompts.of(rows)

    def preprocess(
        self, inputs: dict[str, Any], length_for: Callable[[int, int], int]
    ) -> Any:
        """`Prompts`, or a dict of arrays, from a dict of text, images or audio.

        `length_for(longest_prompt, usual_length)` gives the length of the buffers.
        """
        expected = "a dict of token ids, since the model has no KerasHub preprocessor"
        raise TypeError(complaint("inputs", expected, inputs))


class PlainTokenizer(Tokenizer):
    """A tokenizer on its own. It adds no start token that it does not add itself."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        if _has(tokenizer, "tokenize", "detokenize"):
            self._encode, self._decode = self._tokenize, tokenizer.detokenize
        elif isinstance(tokenizer, keras.layers.TextVectorization):
            self._encode, self._decode = self._vectorize, self._look_up
        elif _has(tokenizer, "encode", "decode"):
            self._encode, self._decode = tokenizer.encode, tokenizer.decode
        else:
            expected = (
                "a `TextVectorization` layer, or have the methods `tokenize` and "
                "`detokenize`, or `encode` and `decode`"
            )
            raise TypeError(complaint("tokenizer", expected, tokenizer))

    def encode(self, texts: list[str]) -> Prompts:
        encoded = (self._encode(text) for text in texts)
        return Prompts.of([to_python(getattr(x, "ids", x)) for x in encoded])

    def decode(self, rows: Sequence[list[int]]) -> list[str]:
        special = set(self.stop_ids())
        plain = ([token for token in row if token not in special] for row in rows)
        return [to_python(self._decode(row)) if row else "" for row in plain]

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


def _has(obj: object, *methods: str) -> bool:
    return not isinstance(obj, str | bytes) and all(
        callable(getattr(obj, name, None)) for name in methods
    )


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
