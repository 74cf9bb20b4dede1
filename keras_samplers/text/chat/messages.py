"""Checks the messages of a conversation."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any, NoReturn, TypeAlias

Message: TypeAlias = dict[str, Any]

RESULT_ROLES = ("tool", "ipython")  # Llama's templates also take the second.
# The keys under which templates look for a reply's thought, the commonest first.
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class TextParts(list[dict[str, Any]]):
    """A `content` that is a list of `{"type": "text", "text": ...}`."""

    @property
    def texts(self) -> list[str]:
        return [part["text"] for part in self]


def is_conversation(value: object) -> bool:
    """Whether `value` is meant as a list of messages. `checked` checks each one."""
    return isinstance(value, list) and any(isinstance(item, Mapping) for item in value)


def checked(index: int, message: object) -> Message:
    """A copy of one message, whose `content` is a text, `TextParts` or a tool's data.

    A reply that only calls tools may have no content.
    """

    def refuse(expected: str) -> NoReturn:
        raise ValueError(
            f"Each message must {expected}. "
            f"Received: message {index} is {reprlib.repr(message)}"
        )

    if not isinstance(message, Mapping):
        refuse("be a dict with a `role` and a `content`")
    if not (isinstance(message.get("role"), str) and message["role"]):
        refuse('have a `role`, such as "user"')
    message = _with_reasoning_aliases(dict(message))
    content = message.get("content")
    is_result = message["role"] in RESULT_ROLES and "content" in message
    if isinstance(content, str) or (content is None and message.get("tool_calls")):
        return message
    if _is_text_parts(content, is_result):
        parts = TextParts({"type": "text", **part} for part in message["content"])
        return message | {"content": parts or ""}
    if not is_result:
        refuse("have a text as its `content`")
    try:
        data = json.loads(json.dumps(content))
    except (TypeError, ValueError, RecursionError):
        refuse("have a text as its `content`, or for a tool any value of JSON")
    return message | {"content": "null" if data is None else data}


def has_plain_content(message: Message) -> bool:
    """Whether a checked message's content is a text, or absent."""
    return isinstance(message.get("content"), str | None)


def with_plain_content(message: Message) -> Message:
    """A checked message with its text parts joined, or a tool's data as JSON text."""
    if has_plain_content(message):
        return message
    content = message["content"]
    if isinstance(content, TextParts):
        return message | {"content": "".join(content.texts)}
    return message | {"content": json.dumps(content, ensure_ascii=False)}


def with_text_added(message: Message, text: str) -> Message:
    """A message with `text` at the end of its content, which is a text or its parts."""
    content = message["content"]
    if isinstance(content, str):
        return message | {"content": content + text}
    *earlier, last = content
    return message | {"content": [*earlier, last | {"text": last["text"] + text}]}


def _is_text_parts(content: object, is_result: bool) -> bool:
    """A tool's data may be any list, so its parts must say that they are text."""
    if not isinstance(content, list) or (is_result and not content):
        return False
    return all(
        isinstance(part, Mapping)
        and isinstance(part.get("text"), str)
        and (not is_result or part == {"type": "text", "text": part["text"]})
        for part in content
    )


def _with_reasoning_aliases(message: Message) -> Message:
    """As in Transformers, a thought under one key also gets the first two keys."""
    thoughts = [message[key] for key in REASONING_KEYS if message.get(key) is not None]
    if not thoughts:
        return message
    return {"thinking": thoughts[0], **message, "reasoning_content": thoughts[0]}
