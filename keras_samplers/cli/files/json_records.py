"""Reads JSON Lines, and a JSON array."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from keras_samplers.cli.files import fields, json_text
from keras_samplers.cli.files.lines import place

_START = re.compile(r'\s*(\{\s*"|\[\s*(\{\s*("|$)|$)|\[\s*".*"\s*\]\s*$)')


def may_begin(line: str) -> bool:
    """Whether a file's first `line` is more likely JSON than a prompt."""
    return bool(_START.match(line))


def read(lines: Iterator[str], name: str) -> Iterator[tuple[str, Any]]:
    """Each value, after its place."""
    numbered = enumerate(lines, 1)
    filled = (x for x in numbered if x[1].strip())
    for count, (number, line) in enumerate(filled):
        if not count and line.lstrip().startswith("[") and not _is_a_line(line):
            whole = "\n".join(itertools.chain([line], lines))
            items = _located(whole, name, number, "The file")
            items = [items] if _is_a_prompt(items) else items
            yield from ((f"{name}, item {i}", x) for i, x in enumerate(items, 1))
            return
        yield place(name, number), _located(line, name, number, "Each line")


def _is_a_prompt(items: list[Any]) -> bool:
    """Whether an array is one prompt, of ids or messages, and no list of prompts."""
    chat = all(isinstance(x, dict) and "role" in x for x in items)
    named = chat and any(fields.find(x, fields.PROMPT_KEYS) for x in items)
    return bool(items) and (fields.is_ids(items) or (chat and not named))


def _is_a_line(line: str) -> bool:
    try:
        return _is_a_prompt(parse(line))
    except ValueError:
        return False


def parse(text: str) -> Any:
    try:
        value = json_text.loads(text)
        json.dumps(value, ensure_ascii=False).encode()
        json_text.dumps([value])
    except UnicodeError:
        raise ValueError("An escape here stands for half a character") from None
    except json.JSONDecodeError:
        raise
    except (RecursionError, ValueError):
        raise ValueError("It is too large or too deep") from None
    return value


def _located(text: str, name: str, number: int, what: str) -> Any:
    try:
        return parse(text)
    except ValueError as error:
        cause = str(error)
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            number += error.lineno - 1
    advice = "For plain text, pass `--input-format text`"
    if text.strip() == "{":
        advice = "Give each prompt one line, or put all of them in an array"
    raise ValueError(
        f"{place(name, number)}: {what} must be valid JSON. {cause}. {advice}."
    )
