"""A checkpoint's own `tokenizer.json`, through the `tokenizers` library."""

import functools
import re
import secrets
from collections.abc import Sequence
from typing import Any

from keras_samplers.models.text import special_tokens
from keras_samplers.models.text.incremental import SPACED_PUNCTUATION
from keras_samplers.models.text.tokenizer_json import TokenizerJson


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


class HuggingFaceTokenizer:
    """Gives the ids and the text that Transformers gives.

    Args:
        definition: The text of `tokenizer.json`.
        config: The content of `tokenizer_config.json`.
        end_ids: Those of the model's configs.
        chat_template: Its text, which shows the tokens that end a turn.

    Attributes:
        named_tokens: Such as `bos_token`, as a chat template knows them.
        special_tokens: The id of each token that has no text, by its spelling.
        stop_ids: Those that end a text or a turn.
        cleans_up: Whether `decode` takes the space out of " ." and the like.
    """

    def __init__(
        self,
        definition: str,
        config: dict[str, Any],
        end_ids: Sequence[int],
        chat_template: str,
    ) -> None:
        self._definition = definition
        self.named_tokens = {
            name: token
            for name, value in config.items()
            if name.endswith("_token") and isinstance(token := _content(value), str)
        }
        listed = config.get("additional_special_tokens") or config.get(
            "extra_special_tokens"
        )
        listed = list(listed.values() if isinstance(listed, dict) else listed or ())
        self._named = [*self.named_tokens.values(), *map(_content, listed)]
        self._json = TokenizerJson(definition, self._named)
        self._tokenizer = tokenizer = self._json.tokens
        added = self._json.added()
        self.special_tokens = {x.content: i for i, x in added.items() if x.special}
        # Some configs name only the end of a text, though their template ends a turn.
        used = [
            x
            for x in special_tokens.ends_of_turn(tokenizer.token_to_id)
            if x in chat_template
        ]
        if not end_ids or "eos_token" in chat_template:
            used.append(self.named_tokens.get("eos_token", ""))
        ends = [*end_ids, *map(tokenizer.token_to_id, used)]
        self.stop_ids = [x for x in dict.fromkeys(ends) if x is not None]
        self._hidden = {*self.special_tokens.values(), *self.stop_ids}
        self.cleans_up = bool(config.get("clean_up_tokenization_spaces")) and (
            self._json.model != "BPE"
        )

    def get_vocab(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def encode(
        self, texts: list[str], add_special_tokens: bool = True
    ) -> list[list[int]]:
        return self._json.encode(texts, add_special_tokens)

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Texts and the ids of special tokens. In the texts none is recognised."""
        spellings = {i: token for token, i in self.special_tokens.items()}
        if not any(
            isinstance(x, str) and self._spells_special.search(x) for x in parts
        ):
            text = "".join(spellings[x] if isinstance(x, int) else x for x in parts)
            return self.encode([text], add_special_tokens=False)[0]
        twin, aliases = self._literal
        tokenizer = twin.tokens
        text = "".join(aliases[x] if isinstance(x, int) else x for x in parts)
        originals = {tokenizer.token_to_id(alias): i for i, alias in aliases.items()}
        ids: list[int] = []
        for token in twin.encode([text], add_special_tokens=False)[0]:
            if token in spellings and spellings[token] != self.named_tokens.get(
                "unk_token"
            ):
                # The model's own vocabulary has it as a piece, too.
                letters = map(tokenizer.token_to_id, spellings[token])
                ids += [x for x in letters if x is not None]
            else:
                ids.append(originals.get(token, token))
        return ids

    @functools.cached_property
    def _spells_special(self) -> re.Pattern[str]:
        return special_tokens.pattern(self.special_tokens)

    @functools.cached_property
    def _literal(self) -> tuple[TokenizerJson, dict[int, str]]:
        """A twin that knows special tokens only by aliases, which no text can guess."""
        from tokenizers import AddedToken

        secret, added = secrets.token_hex(8), self._json.added()
        aliases = {i: f"<{secret}:{i}>" for i in self.special_tokens.values()}
        tokens = [
            AddedToken(
                alias, lstrip=added[i].lstrip, rstrip=added[i].rstrip, normalized=False
            )
            for i, alias in aliases.items()
        ]
        return TokenizerJson(self._definition, self._named, tokens), aliases

    def has_text(self, token: int) -> bool:
        return (
            token not in self._hidden and self._tokenizer.id_to_token(token) is not None
        )

    def is_byte(self, token: int) -> bool:
        return special_tokens.is_byte(self._tokenizer.id_to_token(token))

    def decode(self, rows: Sequence[list[int]]) -> list[str]:
        """For ids that all have text."""
        texts = [self._tokenizer.decode(row) for row in rows]
        for spaced, joined in SPACED_PUNCTUATION.items() if self.cleans_up else ():
            texts = [text.replace(spaced, joined) for text in texts]
        return texts
