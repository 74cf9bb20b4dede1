"""Text to token ids and back, with whichever tokenizer the model has."""

import abc
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras_samplers._arrays import to_python
from keras_samplers._checks import complaint, is_integer
from keras_samplers.models.prompts import Prompts
from keras_samplers.models.text import special_tokens
from keras_samplers.models.text.incremental import Unsettled


class Tokenizer(abc.ABC):
    """A tokenizer, with the special tokens that a model wants around a prompt."""

    def __init__(self, tokenizer: Any) -> None:
        self.wrapped = tokenizer

    @abc.abstractmethod
    def encode(self, texts: list[str]) -> Prompts: ...

    @abc.abstractmethod
    def _ids(self, text: str) -> list[int]:
        """Without the special tokens that a model wants around a prompt."""

    @abc.abstractmethod
    def _texts(self, rows: list[list[int]]) -> list[str]:
        """For ids that all have text."""

    def decode(self, rows: Sequence[list[int]]) -> list[str]:
        """The text of each row. Special tokens and unknown ids have none."""
        return self._texts([[*filter(self.has_text, row)] for row in rows])

    def has_text(self, token: int) -> bool:
        return token < self._size and token not in self.stop_ids

    def unsettled(self, vocab_size: int) -> Unsettled:
        """What a stream must hold back."""
        return Unsettled()

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Texts and the ids of special tokens. In the texts none is recognised."""
        special, ids = special_tokens.pattern(self.special_tokens), []
        for part in parts:
            if isinstance(part, int):
                ids.append(part)
                continue
            # Cut after its first character, a spelling is whole in no piece.
            cuts = [0, *(x.start() + 1 for x in special.finditer(part)), len(part)]
            for start, end in itertools.pairwise(cuts):
                ids += self._ids(part[start:end])
        return ids

    @functools.cached_property
    def stop_ids(self) -> list[int]:
        """The tokens with which the model ends a text or a turn."""
        names = ("end_token_id", "end_token2_id", "eos_token_id", "eot_token")
        found: list[Any] = [getattr(self.wrapped, name, None) for name in names]
        found += map(self._id_of, special_tokens.ends_of_turn(self._id_of))
        return list(dict.fromkeys(int(x) for x in found if is_integer(x)))

    @functools.cached_property
    def special_tokens(self) -> dict[str, int]:
        """The id of each, by its spelling."""
        own = getattr(self.wrapped, "special_tokens", None)
        own = own or getattr(self.wrapped, "all_special_tokens", ())
        found = {x: self._id_of(x) for x in (*own, *special_tokens.STARTS_OF_TURN)}
        found |= {self._spelling(x) or self._texts([[x]])[0]: x for x in self.stop_ids}
        return {token: x for token, x in found.items() if token and x is not None}

    @property
    def named_tokens(self) -> dict[str, str]:
        """Such as `bos_token`, for a chat template."""
        names = {"bos_token": "start_token", "eos_token": "end_token", "pad_token": ""}
        found = {
            name: getattr(self.wrapped, name, None)
            or getattr(self.wrapped, other, None)
            for name, other in names.items()
        }
        return {name: x for name, x in found.items() if isinstance(x, str)}

    def _ask(self, methods: tuple[str, ...], *args: Any) -> Any:
        """The answer of the first that the tokenizer has, or else `None`."""
        for name in methods:
            if has_methods(self.wrapped, name):
                with contextlib.suppress(LookupError, TypeError, ValueError):
                    return to_python(getattr(self.wrapped, name)(*args))
        return None

    def _spelling(self, token: int) -> str | None:
        return self._ask(("id_to_token", "convert_ids_to_tokens"), token)

    def _id_of(self, spelling: str) -> int | None:
        token = self._ask(("token_to_id", "convert_tokens_to_ids"), spelling)
        # Some give the id of the unknown token.
        return (
            token if token is not None and self._spelling(token) == spelling else None
        )

    @functools.cached_property
    def _size(self) -> float:
        return self._ask(("vocabulary_size", "get_vocab_size", "__len__")) or math.inf

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        """The tokens as the vocabulary spells them; empty if it will not say."""
        tokenizer = self.wrapped
        if has_methods(tokenizer, "get_vocab"):
            tokens = tokenizer.get_vocab()
        elif has_methods(tokenizer, "get_vocabulary"):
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

    def encode_targets(
        self, texts: list[str], starts: list[list[int]]
    ) -> list[list[int]]:
        """A seq2seq model's whole answers, less what its decoder's `starts` hold."""
        return [[*self.encode_parts([x]), *self.stop_ids[:1]] for x in texts]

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


def has_methods(obj: object, *methods: str) -> bool:
    return not isinstance(obj, str | bytes) and all(
        callable(getattr(obj, name, None)) for name in methods
    )


def text_pairs(inputs: dict[str, Any]) -> tuple[list[str], list[str]]:
    """A dict's `encoder_text`, and its `decoder_text`, which may be left out."""
    sources = to_python(inputs["encoder_text"])
    starts = to_python(inputs.get("decoder_text", [""] * len(sources)))
    if len(starts) != len(sources):
        expected = f"a list of {len(sources)} texts, like `encoder_text`"
        raise ValueError(complaint("decoder_text", expected, starts))
    return sources, starts
