"""Runs a `tokenizer.json` on either API of the `tokenizers` library.

KerasHub needs a version below 1, and a machine that only runs exported files gets the
newest. From version 1 on, a tokenizer is edited first and then compiled.
"""

from collections.abc import Sequence
from typing import Any


class TokenizerJson:
    """A tokenizer of the `tokenizers` library, with padding and truncation turned off.

    Args:
        definition: The text of `tokenizer.json`.
        special_tokens: Tokens to mark as special, if the vocabulary has them.
        alias_tokens: `AddedToken`s to add. If there are any, `encode` treats the texts
            of special tokens as plain text.

    Attributes:
        tokenizer: The library's object. In both APIs it has `token_to_id`,
            `id_to_token`, `get_vocab` and `decode`.
        model_type: The name of its algorithm, such as "BPE".
    """

    def __init__(
        self,
        definition: str,
        special_tokens: Sequence[str],
        alias_tokens: Sequence[Any] = (),
    ) -> None:
        import tokenizers

        self._has_new_api = hasattr(tokenizers.Tokenizer, "compile")
        try:
            editable = tokenizers.Tokenizer.from_str(definition)
            self.tokenizer = self._finish(editable)
        except Exception as error:  # The library raises no narrower class.
            raise ValueError(f"`tokenizer.json` is not valid: {error}.") from None
        self.model_type = type(editable.model).__name__
        already_added = {token.content for token in self.added_tokens().values()}
        unmarked = [
            token
            for token in special_tokens
            if self.tokenizer.token_to_id(token) is not None
            and token not in already_added
        ]
        if unmarked or alias_tokens:
            editable.add_special_tokens(unmarked)
            editable.add_tokens(list(alias_tokens))
            self.tokenizer = self._finish(editable)
        self._special_as_plain_text = bool(alias_tokens)
        if not self._has_new_api:
            self.tokenizer.encode_special_tokens = self._special_as_plain_text

    def _finish(self, editable: Any) -> Any:
        """Turns off padding and truncation, and returns a tokenizer that can encode."""
        if self._has_new_api:
            editable.truncation = None
            editable.padding = None
            return editable.compile()
        editable.no_truncation()
        editable.no_padding()
        return editable

    def added_tokens(self) -> dict[int, Any]:
        """Each `AddedToken`, by its id."""
        if self._has_new_api:
            return self.tokenizer.added_tokens
        return self.tokenizer.get_added_tokens_decoder()

    def encode(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        if self._has_new_api:
            encodings = self.tokenizer.encode_batch(
                texts,
                add_special_tokens=add_special_tokens,
                encode_special_tokens=self._special_as_plain_text,
            )
        else:
            encodings = self.tokenizer.encode_batch_fast(
                texts, add_special_tokens=add_special_tokens
            )
        return [encoding.ids for encoding in encodings]
