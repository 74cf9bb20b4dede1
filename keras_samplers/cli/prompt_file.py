"""Reads a file of prompts: text with one on each line, or JSON Lines."""

import contextlib
import io
import itertools
import json
import re
import reprlib
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from keras_samplers import _limits

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".txt": "text"}
_KEYS = ("prompt", "text", "messages")
_OBJECT = re.compile(r'\s*\{\s*"')
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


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


class Prompts:
    """All of `prompts`, kept on disk, so that they can be read again and again."""

    def __init__(self, prompts: Iterable[Prompt]) -> None:
        with contextlib.ExitStack() as cleanup:
            self._file = cleanup.enter_context(tempfile.TemporaryFile("w+"))
            self._count = 0
            for prompt in prompts:
                print(json.dumps(prompt), file=self._file)
                self._count += 1
            self.close = cleanup.pop_all().close

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Prompt]:
        self._file.seek(0)
        return (Prompt(*json.loads(line)) for line in self._file)


def read(path: str, format: str | None, key: str | None) -> Iterator[Prompt]:
    """The prompts in `path`, where `-` is standard input. A bad line raises.

    Args:
        path: The file.
        format: `"text"` or `"jsonl"`. By default the file's name tells, or else its
            first line.
        key: The field of a JSON object that holds the prompt.
    """
    name = "standard input" if path == "-" else path
    format = format or ("jsonl" if key else _FORMATS.get(Path(path).suffix.lower()))
    of_ids = None
    for place, line in _lines(path, name):
        format = format or ("jsonl" if _OBJECT.match(line) else "text")
        try:
            fields = _fields(line, key) if format == "jsonl" else {"prompt": line}
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        prompt = Prompt(place, fields)
        of_ids = prompt.kind == "ids" if of_ids is None else of_ids
        if of_ids != (prompt.kind == "ids"):
            raise ValueError(f"{place}: The prompts must be all texts, or all ids.")
        yield prompt
    if of_ids is None:
        raise ValueError(f"There is no prompt in {name}.")


def _lines(path: str, name: str) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place."""
    source = sys.stdin.fileno() if path == "-" else path
    with open(source, "rb", closefd=path != "-") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        # Bad bytes become lone surrogates, so that their line can be named.
        errors = "surrogateescape" if "utf-8" in encoding else "surrogatepass"
        text = io.TextIOWrapper(file, encoding, errors)
        for number in itertools.count(1):
            place = f"{name}, line {number}"
            try:
                line = text.readline(_limits.LINE + 1)
            except UnicodeError as error:
                raise ValueError(f"{place}: This is not text. {error}") from None
            if not line:
                return
            # Files that were joined have a byte-order mark at each seam.
            line = line.removesuffix("\n").lstrip("\ufeff")
            if len(line) > _limits.LINE:
                limit = f"{_limits.LINE:,} characters"
                raise ValueError(f"{place}: A line may have at most {limit}.")
            if found := _NOT_TEXT.search(line):
                raise ValueError(
                    f"{place}: Character {found.end()} is not text in UTF-8 or UTF-16. "
                    "Save the file as UTF-8."
                )
            if line.strip():
                yield place, line


def _fields(line: str, key: str | None) -> dict[str, Any]:
    try:
        value = json.loads(line)
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeError:
        raise ValueError("An escape here stands for half a character.") from None
    except (RecursionError, ValueError) as error:
        cause = "It is too large or too deep"
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        advice = "For plain text, pass `--input-format text`"
        if line.strip() in ("[", "{"):
            advice = "Give each prompt one line, with no list around them"
        raise ValueError(f"Each line must be valid JSON. {cause}. {advice}.") from None
    fields = value if isinstance(value, dict) else {key or "prompt": value}
    keys = (key,) if key else _KEYS
    if (key := next((x for x in keys if x in fields), None)) is None:
        raise ValueError(
            f"The prompt must be in the field {' or '.join(map(repr, keys))}; "
            f"`--prompt-key` names another. Received: fields={reprlib.repr([*fields])}"
        )
    prompt = fields.pop(key)
    ids = isinstance(prompt, list) and all(type(x) is int and x >= 0 for x in prompt)
    chat = isinstance(prompt, list) and all(isinstance(x, dict) for x in prompt)
    if chat and prompt:
        return {"messages": prompt} | set_aside(fields, ["messages"])
    if not (isinstance(prompt, str) or (ids and prompt)):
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
