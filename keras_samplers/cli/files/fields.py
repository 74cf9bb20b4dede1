"""Finds the prompt among the fields of a record, whatever file it came from."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

PROMPT_KEYS = ("prompt", "text", "messages")
OVERRIDE = "settings_override"

# A text, token ids or a conversation.
PromptValue: TypeAlias = str | list[int] | list[dict[str, object]]


class Prompt(NamedTuple):
    """One record of the input.

    Attributes:
        place: The file and the line, for messages.
        fields: First `"prompt"` or `"messages"`, and then the record's other fields,
            which may hold any JSON value.
    """

    place: str
    fields: dict[str, Any]

    @property
    def value(self) -> PromptValue:
        """The prompt itself."""
        return next(iter(self.fields.values()))

    @property
    def kind(self) -> Literal["text", "messages", "ids"]:
        """The form of `value`."""
        if isinstance(self.value, str):
            return "text"
        return "messages" if isinstance(self.value[0], dict) else "ids"


def find(names: Iterable[str], keys: Sequence[str]) -> str | None:
    """The one of `names` that matches the earliest of `keys`, if any does.

    An exact match is preferred to one that differs in letter case or outer spaces.
    """
    names = list(names)
    for key in keys:
        if key in names:
            return key
    for key in keys:
        matches = [name for name in names if normalized(name) == normalized(key)]
        if len(matches) > 1:
            raise ValueError(
                f"Several fields may be {key!r}. Received: fields={matches}"
            )
        if matches:
            return matches[0]
    return None


def normalized(name: str) -> str:
    """A field's name without its letter case and outer spaces."""
    return name.strip().casefold()


def missing_message(
    content: str, container: str, keys: Sequence[str], names: Iterable[str]
) -> str:
    """The message for a record that has none of `keys`.

    Args:
        content: What is missing: `"prompt"` or `"continuation"`.
        container: `"field"` or `"column"`.
        keys: The names that were looked for.
        names: The names that the record has.
    """
    return (
        f"The {content} must be in the {container} {' or '.join(map(repr, keys))}; "
        f"`--{content}-key` names another. "
        f"Received: {container}s={reprlib.repr([*names])}"
    )


def is_ids(value: object) -> bool:
    """Whether a JSON value is a list of token ids, which may be empty."""
    return isinstance(value, list) and all(
        type(item) is int and item >= 0 for item in value
    )


def with_prompt_first(record: object, keys: Sequence[str]) -> dict[str, object]:
    """Makes `Prompt.fields` from a dict that has one of `keys`, or a bare prompt."""
    fields = dict(record) if isinstance(record, dict) else {keys[0]: record}
    if (key := find(fields, keys)) is None:
        raise ValueError(missing_message("prompt", "field", keys, fields))
    prompt = fields.pop(key)
    if isinstance(prompt, str) or (prompt and is_ids(prompt)):
        name = "prompt"
    elif prompt and _is_list_of_dicts(prompt):
        name = "messages"
    else:
        raise ValueError(
            "A prompt must be a text, a list of token ids or a list of messages. "
            f"Received: {key}={reprlib.repr(prompt)}"
        )
    return {name: prompt} | set_aside(fields, [name])


def _is_list_of_dicts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def set_aside(
    fields: Mapping[str, object], reserved: Iterable[str]
) -> dict[str, object]:
    """`fields`, with `input_` put before each `reserved` name until that is free."""
    new_names = {name: name for name in fields}
    for name in new_names.keys() & set(reserved):
        while new_names[name] in fields:
            new_names[name] = f"input_{new_names[name]}"
    return {new_names[name]: value for name, value in fields.items()}
