"""Runs a `tokenizer.json` on either API of the `tokenizers` library.

KerasHub needs a version below 1, and a machine that only runs exported files gets the
newest. From version 1 on, a tokenizer is edited first and then compiled.
"""

from collections.abc import Sequence
from typing import Any


class TokenizerJson:
    """A tokenizer that neither pads nor truncates.

    Args:
        definition: The text of `tokenizer.json`.
        special: Tokens that are special if the vocabulary has them.
        literal: New `AddedToken`s. With any, special tokens in a text are plain text.

    Attributes:
        tokens: Has `token_to_id`, `id_to_token`, `get_vocab` and `decode`.
        model: The name of its model, such as "BPE".
    """

    def __init__(
        self, definition: str, special: Sequence[str], literal: Sequence[Any] = ()
    ) -> None:
        import tokenizers

        self._compiles = hasattr(tokenizers.Tokenizer, "compile")
        try:
            editable = tokenizers.Tokenizer.from_str(definition)
            self.tokens = self._ready(editable)
        except Exception as error:  # The library raises no narrower class.
            raise ValueError(f"`tokenizer.json` is not valid: {error}.") from None
        self.model = type(editable.model).__name__
        added = {x.content for x in self.added().values()}
        known = [x for x in special if self.tokens.token_to_id(x) is not None]
        if (missing := [x for x in known if x not in added]) or literal:
            editable.add_special_tokens(missing)
            editable.add_tokens(list(literal))
            self.tokens = self._ready(editable)
        self._literal = bool(literal)
        if not self._compiles:
            self.tokens.encode_special_tokens = self._literal

    def _ready(self, editable: Any) -> Any:
        if self._compiles:
            editable.truncation = editable.padding = None
            return editable.compile()
        editable.no_truncation()
        editable.no_padding()
        return editable

    def added(self) -> dict[int, Any]:
        """Each `AddedToken` by its id."""
        if self._compiles:
            return self.tokens.added_tokens
        return self.tokens.get_added_tokens_decoder()

    def encode(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        options = {"add_special_tokens": add_special_tokens}
        if self._compiles:
            options["encode_special_tokens"] = self._literal
            return [x.ids for x in self.tokens.encode_batch(texts, **options)]
        return [x.ids for x in self.tokens.encode_batch_fast(texts, **options)]
