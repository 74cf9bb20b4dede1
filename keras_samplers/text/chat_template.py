"""Renders a conversation with a checkpoint's Jinja template, in Jinja's sandbox."""

import datetime
import functools
import json
import re
import reprlib
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from keras_samplers.text import special_tokens

if TYPE_CHECKING:
    import jinja2

Message: TypeAlias = dict[str, Any]

# Transformers' tags `generation` and `endgeneration` enclose what to train on.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def is_conversation(value: object) -> bool:
    """Whether `value` is meant as a list of messages. `render` checks each message."""
    return isinstance(value, list) and any(isinstance(item, Mapping) for item in value)


@functools.lru_cache(maxsize=8)
def compile_template(source: str) -> "jinja2.Template":
    """Compiles a template with the helpers and whitespace rules of Transformers."""
    import jinja2.sandbox

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = _strftime_now
    environment.filters["between_marks"] = _between_marks
    environment.globals["generation_mark"] = ""
    source = _GENERATION_TAG.sub(_as_filter_tag, source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(
            f"The chat template is not valid Jinja. "
            f"Received: line {error.lineno}: {error}"
        ) from None


def has_generation_tags(source: str) -> bool:
    """Whether a template says by `{% generation %}` what the assistant writes."""
    without_comments = re.sub(r"\{#.*?#\}", "", source, flags=re.DOTALL)
    return bool(_GENERATION_TAG.search(without_comments))


def _as_filter_tag(tag: re.Match[str]) -> str:
    name = "endfilter" if tag[2] else "filter between_marks(generation_mark)"
    return f"{tag[1]}{name}{tag[3]}"


def _between_marks(text: str, mark: str) -> str:
    return f"{mark}{text}{mark}"


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Replaces Jinja's `tojson`, which would sort the keys and escape for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _strftime_now(date_format: str) -> str:
    return datetime.datetime.now().strftime(date_format)


def render(
    template: str | None,
    conversation: Sequence[object],
    named_tokens: Mapping[str, str],
    special_ids: Mapping[str, int],
    add_generation_prompt: bool = True,
) -> list[str | int]:
    """Renders a conversation, so that only the template can write special tokens.

    If a message holds the text of a special token, that stays plain text.

    Args:
        template: The Jinja source.
        conversation: Dicts with a `role` and a `content`.
        named_tokens: The template's variables, such as `bos_token`.
        special_ids: The id of each special token, by the token's text.
        add_generation_prompt: Whether to begin the assistant's turn.

    Returns:
        The prompt in parts, for `Tokenizer.encode_parts`: plain texts, and the ids of
        the special tokens that the template wrote.
    """
    renderer = Renderer(template, named_tokens, special_ids)
    messages = renderer.read(conversation)
    return renderer.split(renderer.write(messages, add_generation_prompt))


class Renderer:
    """The three steps of `render`, for callers that compare several renderings.

    Between `read` and `split`, each special token's text in a message is escaped: it is
    replaced by its id between two copies of a secret. It takes `render`'s arguments.
    """

    def __init__(
        self,
        template: str | None,
        named_tokens: Mapping[str, str],
        special_ids: Mapping[str, int],
    ) -> None:
        if template is None:
            raise ValueError(
                "This model has no chat template, so it takes no conversation. Give it "
                "text, or set `chat_template`. Received: chat_template=None"
            )
        self.template = template
        self.special_ids = special_ids
        self._named_tokens = named_tokens
        self._special_pattern = special_tokens.pattern(special_ids)
        self._secret = secrets.token_hex(8)

    def read(self, conversation: Sequence[object]) -> list[Message]:
        """Checks the messages, and escapes the special tokens in them."""
        return [
            self._escape(_checked_message(i, message))
            for i, message in enumerate(conversation)
        ]

    def write(
        self,
        messages: Sequence[Message],
        add_generation_prompt: bool = False,
        generation_mark: str = "",
    ) -> str:
        """Runs the template on messages from `read`.

        `generation_mark` is written at both ends of each `{% generation %}` block.
        """
        variables = {
            "tools": None,
            "documents": None,
            **self._named_tokens,
            "messages": messages,
            "add_generation_prompt": add_generation_prompt,
            "generation_mark": generation_mark,
        }
        compiled = compile_template(self.template)
        try:
            return compiled.render(variables)
        except Exception as error:  # A template is a program, and may raise anything.
            roles = [message["role"] for message in messages]
            raise ValueError(
                f"The chat template refused this conversation: {error}. "
                f"Received: roles={reprlib.repr(roles)}"
            ) from error

    def split(self, text: str) -> list[str | int]:
        """Splits what `write` returned into plain texts and ids of special tokens."""
        token_texts = {str(i): token for token, i in self.special_ids.items()}
        escaped = re.compile(rf"{self._secret}(\d+){self._secret}", re.IGNORECASE)

        def unescape(part: str) -> str:
            return escaped.sub(lambda match: token_texts[match[1]], part)

        # `split` puts the special tokens at the odd indices.
        return [
            self.special_ids[part] if i % 2 else unescape(part)
            for i, part in enumerate(self._special_pattern.split(text))
            if part
        ]

    def _escape(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._special_pattern.sub(self._escape_token, value)
        if isinstance(value, Mapping):
            return {self._escape(k): self._escape(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._escape(item) for item in value]
        return value

    def _escape_token(self, token: re.Match[str]) -> str:
        return f"{self._secret}{self.special_ids[token[0]]}{self._secret}"


def _checked_message(index: int, message: object) -> Message:
    """Checks one message, and joins a `content` that is a list of text parts."""

    def refuse(expected: str) -> NoReturn:
        raise ValueError(
            f"Each message must {expected}. "
            f"Received: message {index} is {reprlib.repr(message)}"
        )

    if not isinstance(message, Mapping):
        refuse("be a dict with a `role` and a `content`")
    if not (isinstance(message.get("role"), str) and message["role"]):
        refuse('have a `role`, such as "user"')
    content = message.get("content")
    if isinstance(content, list) and all(map(_is_text_part, content)):
        return {**message, "content": "".join(part["text"] for part in content)}
    only_calls_tools = content is None and message.get("tool_calls")
    if not (isinstance(content, str) or only_calls_tools):
        refuse("have a text as its `content`")
    return dict(message)


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)
