"""Renders a conversation with a checkpoint's Jinja template, in Jinja's sandbox."""

import datetime
import functools
import json
import re
import reprlib
import secrets
from collections.abc import Mapping
from typing import Any, NoReturn

from keras_samplers.models.text import special_tokens


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(x, Mapping) for x in value)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own would sort the keys, and escape for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.lru_cache(maxsize=8)
def compiled(template: str) -> Any:
    """With the helpers and the whitespace rules that templates are written for."""
    import jinja2.sandbox

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda x: datetime.datetime.now().strftime(x)
    # `generation` marks what to train on. Like `with`, it only opens a scope.
    source = re.sub(
        r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", template
    )
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(
            f"The chat template is not valid Jinja. "
            f"Received: line {error.lineno}: {error}"
        ) from None


def render(
    template: str | None,
    conversation: list[Any],
    named_tokens: Mapping[str, str],
    special_ids: Mapping[str, int],
    add_generation_prompt: bool = True,
) -> list[str | int]:
    """The prompt as texts, and the ids of the special tokens that the template wrote.

    What a message spells stays text, even if it is the spelling of a special token.

    Args:
        template: The Jinja source.
        conversation: Dicts with a `role` and a `content`.
        named_tokens: The template's variables, such as `bos_token`.
        special_ids: The id of each special token, by its spelling.
        add_generation_prompt: Whether to begin the assistant's turn.
    """
    if template is None:
        raise ValueError(
            "This model has no chat template, so it takes no conversation. Give it "
            "text, or set `chat_template`. Received: chat_template=None"
        )
    special, secret = special_tokens.pattern(special_ids), secrets.token_hex(8)

    def disguised(value: Any) -> Any:
        if isinstance(value, str):
            return special.sub(lambda x: f"{secret}{special_ids[x[0]]}{secret}", value)
        if isinstance(value, Mapping):
            return {disguised(key): disguised(x) for key, x in value.items()}
        return list(map(disguised, value)) if isinstance(value, list | tuple) else value

    messages = disguised([_checked(i, x) for i, x in enumerate(conversation)])
    variables = {"tools": None, "documents": None, **named_tokens, "messages": messages}
    renderer = compiled(template)
    try:
        text = renderer.render(variables, add_generation_prompt=add_generation_prompt)
    except Exception as error:  # A template is a program, and may raise anything.
        raise ValueError(
            f"The chat template refused this conversation: {error}. "
            f"Received: roles={reprlib.repr([x['role'] for x in conversation])}"
        ) from error
    spellings = {str(i): token for token, i in special_ids.items()}
    disguise = re.compile(rf"{secret}(\d+){secret}", re.IGNORECASE)
    return [
        special_ids[part] if i % 2 else disguise.sub(lambda x: spellings[x[1]], part)
        for i, part in enumerate(special.split(text))
        if part
    ]


def _checked(number: int, message: Any) -> dict[str, Any]:
    """With a content of several text parts joined."""

    def refuse(expected: str) -> NoReturn:
        raise ValueError(
            f"Each message must {expected}. "
            f"Received: message {number} is {reprlib.repr(message)}"
        )

    if not isinstance(message, Mapping):
        refuse("be a dict with a `role` and a `content`")
    if not (isinstance(message.get("role"), str) and message["role"]):
        refuse('have a `role`, such as "user"')
    content = message.get("content")
    if isinstance(content, list) and all(
        isinstance(x, Mapping) and isinstance(x.get("text"), str) for x in content
    ):
        return {**message, "content": "".join(part["text"] for part in content)}
    if not (
        isinstance(content, str) or (content is None and message.get("tool_calls"))
    ):
        refuse("have a text as its `content`")
    return dict(message)
