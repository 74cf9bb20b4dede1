"""`Renderer`: runs a template so that only the template can write special tokens."""

import collections
import re
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from keras_samplers.constraints.byte_codes import token_pattern
from keras_samplers.text.chat import format_probe, messages, template
from keras_samplers.text.chat.messages import Message, TextParts
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.prompt_checks import check_unicode
from keras_samplers.text.tokenizer import Tokenizer

_TRUSTED_ROLES = ("system", "developer", "assistant")
_SAMPLE_PARTS = [{"type": "text", "text": x} for x in ("Sample0first", "Sample0second")]
_SAMPLE_PARTS_AS_TEXT = re.compile(r"Sample0first\s*Sample0second")


class Renderer:
    """Renders one conversation, or variants of it.

    The template sees each special token's text in a message *escaped*: replaced by its
    id between two copies of a secret. `split` makes it plain text again.

    Attributes:
        template: The Jinja source.
        reply_format: What the template shows of the model's replies.
        tokenizer: The one to encode the result of `split` with.
        checked: The conversation's messages as the user wrote them, in plain text.
        messages: The same as the template takes them, escaped.
    """

    def __init__(
        self, conversation: Sequence[object], tokenizer: Tokenizer, options: ChatOptions
    ) -> None:
        self.template = options.require_template()
        self.reply_format = format_probe.learn(self.template, tokenizer.named_tokens)
        originals = [messages.checked(i, x) for i, x in enumerate(conversation)]
        self.checked = list(map(messages.with_plain_content, originals))
        # Qwen's `<tool_call>` is a token, but its tokenizer does not call it special.
        tags = self.reply_format.tool_tags
        texts = _untrusted_texts(originals, options)
        is_spelled = any(tag in text for tag in tags for text in texts)
        self.tokenizer = tokenizer.with_special_tokens(tags if is_spelled else ())
        self._added_tags = (
            self.tokenizer.special_tokens.keys() - tokenizer.special_tokens
        )
        self._special_pattern = token_pattern(self.tokenizer.special_tokens)
        self._secret = secrets.token_hex(8)
        self._variables = self._template_variables(options)
        self.messages = self._in_forms_that_template_reads(originals)

    def write(
        self,
        conversation: Sequence[Message],
        add_generation_prompt: bool = False,
        **variables: object,
    ) -> str:
        """Runs the template on `messages`, or on a changed copy of them."""
        variables = self._variables | variables
        return template.run(
            self.template, conversation, variables, add_generation_prompt
        )

    def try_write(
        self,
        conversation: Sequence[Message],
        add_generation_prompt: bool = False,
        **variables: object,
    ) -> str | None:
        """As `write`, but returns `None` if the template refuses."""
        try:
            return self.write(conversation, add_generation_prompt, **variables)
        except ValueError:
            return None

    def split(self, text: str) -> list[str | int]:
        """Splits what `write` returned into plain texts and ids of special tokens."""
        check_unicode([text])
        special_ids = self.tokenizer.special_tokens
        token_texts = {str(i): token for token, i in special_ids.items()}
        escaped = re.compile(rf"{self._secret}(\d+){self._secret}", re.IGNORECASE)

        def unescape(part: str) -> str:
            return escaped.sub(lambda match: token_texts[match[1]], part)

        # `split` puts the special tokens at the odd indices.
        parts = [
            special_ids[part] if i % 2 else unescape(part)
            for i, part in enumerate(self._special_pattern.split(text))
            if part
        ]
        self._check_named_tokens([part for part in parts if isinstance(part, str)])
        return parts

    def encode(self, text: str) -> list[int]:
        """The ids of what `write` returned."""
        return self.tokenizer.encode_parts(self.split(text))

    def _check_named_tokens(self, plain_texts: list[str]) -> None:
        for name, token in self.tokenizer.missing_named_tokens.items():
            # Transformers would give it a new id, which the model was not trained on.
            if name in self.template and any(token in text for text in plain_texts):
                raise ValueError(
                    f"The chat template writes `{name}`, which is not in "
                    "`tokenizer.json`. Set it in `tokenizer_config.json`. "
                    f"Received: {name}={token!r}"
                )

    def _template_variables(self, options: ChatOptions) -> dict[str, object]:
        variables: dict[str, object] = dict(self.tokenizer.named_tokens)
        for name, value in options.variables.items():
            names_token = name.endswith("_token")
            variables[name] = value if names_token else self._escape(value)
        if options.tools:
            definitions = [tool.definition for tool in options.tools]
            variables["tools"] = self._escape(definitions)
        return variables

    def _in_forms_that_template_reads(self, originals: list[Message]) -> list[Message]:
        """Keeps text parts and a tool's data only where the template can write them."""
        plain = list(map(self._escape_message, self.checked))
        groups: dict[object, dict[int, Message]] = collections.defaultdict(dict)
        for i, message in enumerate(originals):
            if not (messages.has_plain_content(message) or self._splits_token(message)):
                kind = message["role"], type(message["content"])
                groups[kind][i] = self._escape_message(message)
        result = dict(enumerate(plain))
        for group in groups.values():
            if self._can_write(group, plain):
                result |= group
        return list(result.values())

    def _can_write(self, group: dict[int, Message], plain: list[Message]) -> bool:
        """Whether the template writes the contents of `group`, all of one kind."""

        def write_with(contents: Mapping[int, object]) -> str | None:
            return self.try_write(
                [
                    message | {"content": contents[i]} if i in contents else message
                    for i, message in enumerate(plain)
                ]
            )

        contents = {i: message["content"] for i, message in group.items()}
        if isinstance(next(iter(contents.values())), TextParts):
            text = write_with(dict.fromkeys(group, _SAMPLE_PARTS)) or ""
            return len(_SAMPLE_PARTS_AS_TEXT.findall(text)) >= len(group)
        return write_with(contents) not in (None, write_with(dict.fromkeys(group, "")))

    def _splits_token(self, message: Message) -> bool:
        """Whether a template that joins the text parts might form a special token."""
        texts = _joined_parts(message["content"])
        return any(map(self._special_pattern.search, texts))

    def _escape_message(self, message: Message) -> Message:
        if message["role"] not in _TRUSTED_ROLES:
            return self._escape(message)
        escaped = self._escape(message, self._added_tags)
        if message["role"] == "assistant" and "content" in message:
            # The model has written these as tokens, and the template may look for them.
            reply_format = self.reply_format
            tags = [*(reply_format.thinking or ())]
            if reply_format.calls and not reply_format.writes_calls:
                tags += [reply_format.calls.head, reply_format.calls.tail]
            kept = {*self._added_tags, *self._special_pattern.findall(" ".join(tags))}
            escaped["content"] = self._escape(message["content"], kept)
        return escaped

    def _escape(self, value: Any, kept: Collection[str] = ()) -> Any:
        """Escapes the special tokens anywhere in `value`, except for those `kept`."""

        def escape_token(match: re.Match[str]) -> str:
            if match[0] in kept:
                return match[0]
            token_id = self.tokenizer.special_tokens[match[0]]
            return f"{self._secret}{token_id}{self._secret}"

        if isinstance(value, str):
            return self._special_pattern.sub(escape_token, value)
        if isinstance(value, Mapping):
            return {
                self._escape(k, kept): self._escape(v, kept) for k, v in value.items()
            }
        if isinstance(value, list | tuple):
            items = [self._escape(item, kept) for item in value]
            return TextParts(items) if isinstance(value, TextParts) else items
        return value


def _joined_parts(content: object) -> list[str]:
    """The texts that a template may make of several text parts, as it trims or not."""
    if not isinstance(content, TextParts) or len(content) < 2:
        return []
    return ["".join(content.texts), "".join(map(str.strip, content.texts))]


def _untrusted_texts(conversation: list[Message], options: ChatOptions) -> list[str]:
    """Texts that hold all that may come from users, tools or retrieved documents."""
    texts = [str(options.variables), *(str(tool.definition) for tool in options.tools)]
    for message in conversation:
        if message["role"] not in _TRUSTED_ROLES:
            texts += [str(message), *_joined_parts(message.get("content"))]
    return texts
