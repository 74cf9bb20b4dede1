"""Finds the prompt among the fields of a record, whatever file it came from."""

import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

PROMPT_KEYS = ("prompt", "text", "messages")
OVERRIDE = "settings_override"


class Prompt(NamedTuple):
    place: str  # The file and the line, for messages.
    fields: dict[str, Any]  # First "prompt" or "messages", then whatever came with it.

    @property
    def value(self) -> Any:
        """A text, ids or a conversation."""
        return next(iter(self.fields.values()))

    @property
    def kind(self) -> str:
        if isinstance(self.value, str):
            return "text"
        return "messages" if isinstance(self.value[0], dict) else "ids"


def find(names: Iterable[str], keys: Sequence[str]) -> str | None:
    """The first of `keys` among `names`: as it is spelled, or else in any case."""
    names = list(names)
    if exact := [key for key in keys if key in names]:
        return exact[0]
    for key in keys:
        found = [x for x in names if x.strip().casefold() == key.strip().casefold()]
        if len(found) > 1:
            raise ValueError(f"Several fields may be {key!r}. Received: fields={found}")
        if found:
            return found[0]
    return None


def missing(what: str, kind: str, keys: Sequence[str], names: Iterable[str]) -> str:
    return (
        f"The {what} must be in the {kind} {' or '.join(map(repr, keys))}; "
        f"`--{what}-key` names another. Received: {kind}s={reprlib.repr([*names])}"
    )


def is_ids(value: Any) -> bool:
    return isinstance(value, list) and all(type(x) is int and x >= 0 for x in value)


def with_prompt_first(value: Any, keys: Sequence[str]) -> dict[str, Any]:
    """`Prompt.fields`, from a record or from a bare prompt."""
    fields = dict(value) if isinstance(value, dict) else {keys[0]: value}
    if (key := find(fields, keys)) is None:
        raise ValueError(missing("prompt", "field", keys, fields))
    prompt = fields.pop(key)
    chat = isinstance(prompt, list) and all(isinstance(x, dict) for x in prompt)
    if chat and prompt:
        return {"messages": prompt} | set_aside(fields, ["messages"])
    if not (isinstance(prompt, str) or (is_ids(prompt) and prompt)):
        raise ValueError(
            "A prompt must be a text, a list of token ids or a list of messages. "
            f"Received: {key}={reprlib.repr(prompt)}"
        )
    return {"prompt": prompt} | set_aside(fields, ["prompt"])


def set_aside(fields: dict[str, Any], taken: Iterable[str]) -> dict[str, Any]:
    """`fields`, with `input_` put before each name that is `taken`."""
    names = {name: name for name in fields}
    for name in names.keys() & set(taken):
        while names[name] in fields:
            names[name] = f"input_{names[name]}"
    return {names[name]: value for name, value in fields.items()}
