"""`FastTokenizer`: a `tokenizer.json` with the rules that Transformers adds to it."""

import functools
import json
import re
import secrets
from collections.abc import Sequence
from typing import Any

from keras_samplers.constraints.byte_codes import token_pattern
from keras_samplers.text import special_tokens
from keras_samplers.text.hugging_face.tokenizer_json import TokenizerJson
from keras_samplers.text.incremental import SPACED_PUNCTUATION


class FastTokenizer:
    """Gives the ids and the texts that Transformers' `PreTrainedTokenizerFast` gives.

    Args:
        definition: The text of `tokenizer.json`.
        config: The content of `tokenizer_config.json`.
        eos_token_ids: The end tokens that the model's configs name.
        chat_template: The template's source, which shows the tokens that end a turn.

    Attributes:
        named_tokens: The text of `bos_token`, `eos_token` and the like, by name.
        special_tokens: The id of each special token, by the token's text.
        stop_ids: The tokens that end a text or a turn.
        cleans_up_spaces: Whether `decode` takes the space out of " ." and the like.
    """

    def __init__(
        self,
        definition: str,
        config: dict[str, Any],
        eos_token_ids: Sequence[int],
        chat_template: str,
    ) -> None:
        self._definition = definition
        self._other_arguments = config, eos_token_ids, chat_template
        self._extended: dict[tuple[str, ...], FastTokenizer] = {}
        self.named_tokens = {
            name: token
            for name, entry in config.items()
            if name.endswith("_token") and isinstance(token := _text_of(entry), str)
        }
        self._config_tokens = [*self.named_tokens.values(), *_extra_tokens(config)]
        self._json = TokenizerJson(definition, self._config_tokens)
        self._tokenizer = self._json.tokenizer
        self.special_tokens = {
            token.content: token_id
            for token_id, token in self._json.added_tokens().items()
            if token.special
        }
        self.stop_ids = self._find_stop_ids(eos_token_ids, chat_template)
        self._ids_without_text = {*self.special_tokens.values(), *self.stop_ids}
        wants_clean_up = bool(config.get("clean_up_tokenization_spaces"))
        self.cleans_up_spaces = wants_clean_up and self._json.model_type != "BPE"

    def _find_stop_ids(
        self, eos_token_ids: Sequence[int], chat_template: str
    ) -> list[int]:
        # Some configs name only the end of a text, though their template ends a turn.
        token_to_id = self._tokenizer.token_to_id
        ends_of_turn = special_tokens.ends_of_turn(token_to_id)
        end_tokens = [token for token in ends_of_turn if token in chat_template]
        if not eos_token_ids or "eos_token" in chat_template:
            end_tokens.append(self.named_tokens.get("eos_token", ""))
        ids = dict.fromkeys([*eos_token_ids, *map(token_to_id, end_tokens)])
        return [token_id for token_id in ids if token_id is not None]

    def with_special_tokens(self, texts: tuple[str, ...]) -> "FastTokenizer":
        """A copy in which those of `texts` that are added tokens are special too."""
        if texts not in self._extended:
            definition = json.loads(self._definition)
            for token in definition["added_tokens"]:
                token["special"] |= token["content"] in texts
            extended = FastTokenizer(json.dumps(definition), *self._other_arguments)
            self._extended[texts] = extended
        return self._extended[texts]

    def get_vocab(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def token_to_id(self, token_text: str) -> int | None:
        return self._tokenizer.token_to_id(token_text)

    def id_to_token(self, token: int) -> str | None:
        return self._tokenizer.id_to_token(token)

    def encode(
        self, texts: list[str], add_special_tokens: bool = True
    ) -> list[list[int]]:
        """The ids of each text. A special token's text in it becomes that token."""
        return self._json.encode(texts, add_special_tokens)

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Encodes a mix of plain texts and ids of special tokens, as one text.

        A special token's text inside one of the plain texts stays plain text.
        """
        token_texts = {i: text for text, i in self.special_tokens.items()}
        plain_texts = (part for part in parts if isinstance(part, str))
        if not any(map(self._special_pattern.search, plain_texts)):
            return self.encode([_join(parts, token_texts)], add_special_tokens=False)[0]

        aliased, aliases = self._aliased
        token_to_id = aliased.tokenizer.token_to_id
        original_ids = {token_to_id(alias): i for i, alias in aliases.items()}
        unknown_token = self.named_tokens.get("unk_token")
        text = _join(parts, aliases)
        ids: list[int] = []
        for token in aliased.encode([text], add_special_tokens=False)[0]:
            if token in token_texts and token_texts[token] != unknown_token:
                # The special token is also an ordinary piece of the vocabulary, so the
                # plain text became it after all. Use its single characters instead.
                character_ids = map(token_to_id, token_texts[token])
                ids += [i for i in character_ids if i is not None]
            else:
                ids.append(original_ids.get(token, token))
        return ids

    @functools.cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        return token_pattern(self.special_tokens)

    @functools.cached_property
    def _aliased(self) -> tuple[TokenizerJson, dict[int, str]]:
        """A copy of the tokenizer that recognises special tokens only by aliases.

        The aliases are random, so that no user's text can hold one.

        Returns:
            The copy, and the alias of each special token by its original id.
        """
        from tokenizers import AddedToken

        secret = secrets.token_hex(8)
        added = self._json.added_tokens()
        aliases = {i: f"<{secret}:{i}>" for i in self.special_tokens.values()}
        alias_tokens = [
            AddedToken(
                alias, lstrip=added[i].lstrip, rstrip=added[i].rstrip, normalized=False
            )
            for i, alias in aliases.items()
        ]
        copy = TokenizerJson(self._definition, self._config_tokens, alias_tokens)
        return copy, aliases

    def has_text(self, token: int) -> bool:
        """False for special tokens, end tokens and ids beyond the vocabulary."""
        if token in self._ids_without_text:
            return False
        return self._tokenizer.id_to_token(token) is not None

    def decode(self, rows: Sequence[list[int]]) -> list[str]:
        """The text of each row. `has_text` must hold for all of its ids."""
        texts = [self._tokenizer.decode(row) for row in rows]
        if self.cleans_up_spaces:
            for spaced, joined in SPACED_PUNCTUATION.items():
                texts = [text.replace(spaced, joined) for text in texts]
        return texts


def _text_of(entry: Any) -> Any:
    """A config gives a token as its text, or as a dict with the text in `content`."""
    return entry.get("content") if isinstance(entry, dict) else entry


def _extra_tokens(config: dict[str, Any]) -> list[str]:
    """The special tokens that a config lists, besides those like `bos_token`."""
    entries = config.get("additional_special_tokens")
    entries = entries or config.get("extra_special_tokens") or ()
    if isinstance(entries, dict):
        entries = entries.values()
    return [_text_of(entry) for entry in entries]


def _join(parts: Sequence[str | int], token_texts: dict[int, str]) -> str:
    """`parts` as one text, with each id written as `token_texts` has it."""
    return "".join(
        token_texts[part] if isinstance(part, int) else part for part in parts
    )
