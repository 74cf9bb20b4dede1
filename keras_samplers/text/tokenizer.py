"""`Tokenizer`: one interface to whichever kind of tokenizer a model has."""

import abc
import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from keras_samplers.arguments.checks import complaint, is_integer
from keras_samplers.arguments.host_arrays import to_python
from keras_samplers.constraints.byte_codes import token_pattern
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.text import byte_fallback, special_tokens
from keras_samplers.text.incremental import Unsettled
from keras_samplers.text.prompt_batch import IdRows, PromptBatch

# From the length of the longest prompt and a preprocessor's default length, to the
# length of the buffers that the preprocessor is to make.
BufferLengthRule: TypeAlias = Callable[[int, int], int]

# What KerasHub, Transformers and tiktoken call the ids of their end tokens.
_END_ID_ATTRIBUTES = ("end_token_id", "end_token2_id", "eos_token_id", "eot_token")
# What KerasHub, Transformers and SentencePiece call the two look-ups in a vocabulary.
_ID_TO_TOKEN_METHODS = ("id_to_token", "convert_ids_to_tokens", "id_to_piece")
_TOKEN_TO_ID_METHODS = ("token_to_id", "convert_tokens_to_ids", "piece_to_id")
# The variables of a chat template, and the attributes that may hold each.
_NAMED_TOKEN_ATTRIBUTES = {
    "bos_token": ("bos_token", "start_token"),
    "eos_token": ("eos_token", "end_token"),
    **{f"{x}_token": (f"{x}_token",) for x in ("pad", "unk", "sep", "cls", "mask")},
}


class Padding(NamedTuple):
    """The length to which a tokenizer pads each text, and the id that it pads with."""

    length: int
    token_id: int


class Tokenizer(abc.ABC):
    """Wraps another library's tokenizer, and builds the prompts that a model expects.

    A subclass implements `encode`, `_ids` and `_texts`. The other methods look for what
    they need under the names that the common libraries use.

    A token's text here means its entry in the vocabulary, such as `<|im_end|>`.

    Attributes:
        wrapped: The other library's tokenizer.
        padding: What it pads its texts to, if anything. `encode` takes that off again.
    """

    padding: Padding | None = None

    def __init__(self, tokenizer: Any) -> None:
        self.wrapped = tokenizer

    @abc.abstractmethod
    def encode(self, texts: list[str]) -> PromptBatch:
        """Tokenizes prompts, and adds the special tokens that the model expects."""

    @abc.abstractmethod
    def _ids(self, text: str) -> list[int]:
        """Tokenizes one text, and adds no special token around it."""

    @abc.abstractmethod
    def _texts(self, rows: list[list[int]]) -> list[str]:
        """Detokenizes each row. `has_text` holds for all of its ids."""

    def decode(self, rows: Sequence[list[int]]) -> list[str]:
        """The text of each row, without its special tokens and unknown ids.

        Bytes that are no whole character become U+FFFD, and spoil no other text.
        """
        rows = [list(filter(self.has_text, row)) for row in rows]
        texts = self._texts(rows)
        broken = [i for i, x in enumerate(texts) if byte_fallback.REPLACEMENT in x]
        if broken and self._id_by_byte:
            valid_rows = [self._with_valid_utf8(rows[i]) for i in broken]
            for i, text in zip(broken, self._texts(valid_rows), strict=True):
                texts[i] = text
        return texts

    def _with_valid_utf8(self, ids: list[int]) -> list[int]:
        """A special token that shows no text does not break a character in two."""
        special_ids = set(self.special_tokens.values()).intersection(ids)
        hidden_ids = {token for token in special_ids if not self._texts([[token]])[0]}
        shown_ids = [token for token in ids if token not in hidden_ids]
        return byte_fallback.with_valid_utf8(shown_ids, self._id_by_byte)

    def has_text(self, token: int) -> bool:
        """Whether `decode` passes this id on to the wrapped tokenizer."""
        return token < self._size and token not in self.stop_ids

    def unsettled(self, vocab_size: int) -> Unsettled:
        """Which end of a decoded text a stream must hold back."""
        return Unsettled()

    def without_clean_up(self) -> "Tokenizer":
        """A copy that leaves the space in " ." and the like, or `self` if this does."""
        return self

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Encodes a mix of plain texts and ids of special tokens, and adds no others.

        A special token's text inside one of the plain texts stays plain text.
        """
        special_pattern = token_pattern(self.special_tokens)
        ids = []
        for part in parts:
            if isinstance(part, int):
                ids.append(part)
                continue
            # Cut each special token's text after its first character, so that the
            # tokenizer never sees it whole.
            cuts = [match.start() + 1 for match in special_pattern.finditer(part)]
            for start, end in itertools.pairwise([0, *cuts, len(part)]):
                ids += self._ids(part[start:end])
        return ids

    def with_special_tokens(self, texts: Sequence[str]) -> "Tokenizer":
        """A copy for `encode_parts`, in which the tokens among `texts` are special."""
        ids = {
            text: self._token_id(text)
            for text in texts
            if text not in self.special_tokens
        }
        added_ids = {text: i for text, i in ids.items() if i is not None}
        if not added_ids:
            return self
        extended = copy.copy(self)
        extended._add_special_tokens(added_ids)
        return extended

    def _add_special_tokens(self, ids: dict[str, int]) -> None:
        self.special_tokens = self.special_tokens | ids

    def encode_targets(
        self, texts: list[str], decoder_prompts: list[list[int]]
    ) -> list[list[int]]:
        """Tokenizes a seq2seq model's complete answers, each with its end token.

        Args:
            texts: The answers.
            decoder_prompts: The ids that come before each answer in the decoder. The
                result does not repeat the opening tokens that these already hold.
        """
        return [[*self.encode_parts([text]), *self.stop_ids[:1]] for text in texts]

    def read_ids(self, rows: IdRows) -> PromptBatch:
        """Makes prompts of lists of ids. For a seq2seq model these are the sources."""
        return PromptBatch.from_rows(rows)

    def preprocess(
        self, inputs: dict[str, Any], length_for: BufferLengthRule
    ) -> PromptBatch | dict[str, Tensor]:
        """Turns a dict of text, images or audio into prompts or an input dict.

        Args:
            inputs: The dict, with a batch under each key.
            length_for: Chooses the length of the input dict's buffers.
        """
        expected = "a dict of token ids, since the model has no KerasHub preprocessor"
        raise TypeError(complaint("inputs", expected, inputs))

    @functools.cached_property
    def stop_ids(self) -> list[int]:
        """The tokens with which the model ends a text or a turn."""
        ids: list[Any] = [getattr(self.wrapped, x, None) for x in _END_ID_ATTRIBUTES]
        ids += map(self._token_id, special_tokens.ends_of_turn(self._token_id))
        return list(dict.fromkeys(int(token) for token in ids if is_integer(token)))

    @functools.cached_property
    def special_tokens(self) -> dict[str, int]:
        """The id of each special token, by the token's text."""
        declared = getattr(self.wrapped, "special_tokens", None)
        declared = declared or getattr(self.wrapped, "all_special_tokens", ())
        candidates = (
            *declared,
            *self._added_special_tokens(),
            *special_tokens.STARTS_OF_TURN,
        )
        ids = {text: self._token_id(text) for text in candidates}
        for stop_id in self.stop_ids:
            ids[self.token_text(stop_id) or self._texts([[stop_id]])[0]] = stop_id
        return {text: i for text, i in ids.items() if text and i is not None}

    def _added_special_tokens(self) -> list[str]:
        """Those of a tokenizer of the `tokenizers` library, in either of its APIs."""
        added = self._call_first(("get_added_tokens_decoder",))
        added = added or getattr(self.wrapped, "added_tokens", None)
        tokens = added.values() if isinstance(added, Mapping) else ()
        return [token.content for token in tokens if getattr(token, "special", False)]

    @property
    def named_tokens(self) -> dict[str, str]:
        """The text of `bos_token`, `eos_token` and the like, for a chat template."""
        declared = getattr(self.wrapped, "special_tokens_map", {})  # In Transformers.
        tokens = {name: x for name, x in declared.items() if isinstance(x, str)}
        for name, attributes in _NAMED_TOKEN_ATTRIBUTES.items():
            values = (getattr(self.wrapped, x, None) for x in attributes)
            token_text = next(filter(None, values), None)
            if isinstance(token_text, str):
                tokens[name] = token_text
        return tokens

    @property
    def missing_named_tokens(self) -> dict[str, str]:
        """Those of `named_tokens` that are known not to be in the vocabulary."""
        return {}

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        """The text of each token, by id. Empty if the tokenizer does not list them."""
        if has_methods(self.wrapped, "get_vocab"):
            tokens = self.wrapped.get_vocab()
        elif has_methods(self.wrapped, "get_vocabulary"):
            tokens = getattr(self.wrapped, "vocabulary", None)
            if not isinstance(tokens, Mapping):
                tokens = self.wrapped.get_vocabulary()
        else:
            return []
        if not isinstance(tokens, Mapping):
            return [str(token) for token in tokens]
        by_id = {i: token for token, i in tokens.items()}
        return [by_id.get(i, "") for i in range(max(by_id) + 1)]

    @functools.cached_property
    def _size(self) -> float:
        """The number of tokens, or infinity if the tokenizer does not tell."""
        size = self._call_first(("vocabulary_size", "get_vocab_size", "__len__"))
        return size or math.inf

    @functools.cached_property
    def _id_by_byte(self) -> dict[int, int]:
        return byte_fallback.find_ids(self._token_id)

    def token_text(self, token: int) -> str | None:
        """A token's entry in the vocabulary, if the tokenizer has one and tells it."""
        return self._call_first(_ID_TO_TOKEN_METHODS, token)

    def _token_id(self, token_text: str) -> int | None:
        token = self._call_first(_TOKEN_TO_ID_METHODS, token_text)
        # For a text that is no token, some tokenizers give the unknown token's id.
        if token is None or self.token_text(token) != token_text:
            return None
        return token

    def _call_first(self, method_names: tuple[str, ...], *args: object) -> Any:
        """Calls the first of these methods of the wrapped tokenizer that works.

        Returns:
            Its result as plain Python values, or `None` if no method works.
        """
        for name in method_names:
            if has_methods(self.wrapped, name):
                with contextlib.suppress(LookupError, TypeError, ValueError):
                    return to_python(getattr(self.wrapped, name)(*args))
        return None


def has_methods(value: object, *names: str) -> bool:
    """Whether `value` has all these methods. A string's `encode` does not count."""
    if isinstance(value, str | bytes):
        return False
    return all(callable(getattr(value, name, None)) for name in names)


def text_pairs(inputs: dict[str, Any]) -> tuple[list[str], list[str]]:
    """A dict's `encoder_text`, and its `decoder_text`, which is empty by default."""
    encoder_texts = to_python(inputs["encoder_text"])
    decoder_texts = to_python(inputs.get("decoder_text", [""] * len(encoder_texts)))
    if len(decoder_texts) != len(encoder_texts):
        expected = f"a list of {len(encoder_texts)} texts, like `encoder_text`"
        raise ValueError(complaint("decoder_text", expected, decoder_texts))
    return encoder_texts, decoder_texts
