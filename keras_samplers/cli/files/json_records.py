"""Reads the records of a JSON Lines file, or of a JSON array."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from keras_samplers.cli.files import fields, json_text
from keras_samplers.cli.files.lines import place

# The start of an object, the start of an array of objects, or a whole array of texts.
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(\{\s*("|$)|$)|\[\s*".*"\s*\]\s*$)')


def looks_like_json(first_line: str) -> bool:
    """Whether a file's first line is more likely JSON than a prompt."""
    return bool(_JSON_START.match(first_line))


def read(lines: Iterator[str], file_name: str) -> Iterator[tuple[str, object]]:
    """Yields the place and the value of each record."""
    is_first = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if is_first and _opens_array_of_records(line):
            text = "\n".join(itertools.chain([line], lines))
            array = _parse_at(text, file_name, number, subject="The file")
            records = [array] if _is_one_prompt(array) else array
            for index, record in enumerate(records, 1):
                yield f"{file_name}, item {index}", record
            return
        is_first = False
        record = _parse_at(line, file_name, number, subject="Each line")
        yield place(file_name, number), record


def _opens_array_of_records(line: str) -> bool:
    """Whether `line` begins an array, and is not a whole prompt in JSON Lines."""
    if not line.lstrip().startswith("["):
        return False
    try:
        return not _is_one_prompt(parse(line))
    except ValueError:
        return True


def _is_one_prompt(array: list[Any]) -> bool:
    """Whether an array is one prompt, of ids or messages, and not a list of prompts."""
    if not array:
        return False
    if fields.is_ids(array):
        return True
    if not all(isinstance(item, dict) and "role" in item for item in array):
        return False
    return not any(fields.find(item, fields.PROMPT_KEYS) for item in array)


def parse(text: str) -> Any:
    """Parses JSON, and raises a `ValueError` unless it can be written out again."""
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


def _parse_at(text: str, file_name: str, line_number: int, subject: str) -> Any:
    """Parses a `text` that starts at `line_number`. An error names the faulty line."""
    try:
        return parse(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        line_number += error.lineno - 1
    except ValueError as error:
        cause = str(error)
    advice = "For plain text, pass `--input-format text`"
    if text.strip() == "{":
        advice = "Give each prompt one line, or put all of them in an array"
    where = place(file_name, line_number)
    raise ValueError(f"{where}: {subject} must be valid JSON. {cause}. {advice}.")
