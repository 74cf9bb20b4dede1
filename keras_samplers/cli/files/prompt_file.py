"""Reads a file of prompts: lines of text, JSON Lines, a JSON array, CSV or TSV."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_samplers.cli.files import fields, json_records, json_text, lines, table
from keras_samplers.cli.files.failures import closing, writing
from keras_samplers.cli.files.fields import Prompt

FORMATS = ("text", "jsonl", "json", "csv", "tsv")
_SUFFIXES = {f".{x}": x for x in FORMATS[1:]} | {".ndjson": "jsonl", ".tab": "tsv"}


class Prompts:
    """All of `prompts`, kept on disk, so that they can be read again and again."""

    def __init__(self, prompts: Iterable[Prompt]) -> None:
        with contextlib.ExitStack() as cleanup:
            self._file = cleanup.enter_context(closing(tempfile.TemporaryFile()))  # noqa: SIM115
            self._count, copy = 0, f"a copy of the input in {tempfile.gettempdir()}"
            for prompt in prompts:
                line = json_text.dumps(prompt, nan="NaN")
                with writing(copy):
                    self._file.write(line.encode(errors="surrogatepass") + b"\n")
                self._count += 1
            with writing(copy):
                self._file.flush()
            self.close = cleanup.pop_all().close

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Prompt]:
        self._file.seek(0)
        return (Prompt(*json_text.loads(line)) for line in self._file)


def read(path: str, format: str | None, key: str | None) -> Iterator[Prompt]:
    """The prompts in `path`, where `-` is standard input. A bad one raises.

    Args:
        path: The file.
        format: One of `FORMATS`. By default the file's name tells, or else its first
            line.
        key: The field or the column that holds the prompt.
    """
    name = "standard input" if path == "-" else path
    keys, of_ids = (key,) if key else fields.PROMPT_KEYS, None
    for place, record in _records(path, name, format, keys):
        try:
            prompt = Prompt(place, fields.with_prompt_first(record, keys))
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        of_ids = prompt.kind == "ids" if of_ids is None else of_ids
        if of_ids != (prompt.kind == "ids"):
            raise ValueError(f"{place}: The prompts must be all texts, or all ids.")
        yield prompt
    if of_ids is None:
        raise ValueError(f"There is no prompt in {name}.")


def _records(
    path: str, name: str, format: str | None, keys: Sequence[str]
) -> Iterator[tuple[str, Any]]:
    suffix, text = Path(path).suffix.lower(), lines.read(path, name)
    if (format := format or _SUFFIXES.get(suffix)) is None:
        text, ahead = itertools.tee(text)
        format = _by_content(next(filter(str.strip, ahead), ""), suffix, keys)
        del ahead  # Or it would keep every line.
    if format in ("csv", "tsv"):
        return table.read(text, name, keys)
    if format != "text":
        return json_records.read(text, name)
    return ((lines.place(name, i), x) for i, x in enumerate(text, 1) if x.strip())


def _by_content(first: str, suffix: str, keys: Sequence[str]) -> str:
    if suffix != ".txt" and json_records.may_begin(first):
        return "jsonl"
    # Spreadsheets save TSV as .txt, too.
    if table.may_begin(first, keys, "\t" if suffix == ".txt" else table.DELIMITERS):
        return "csv"
    if keys == fields.PROMPT_KEYS:
        return "text"
    return "jsonl" if first.lstrip().startswith(("{", "[", '"')) else "csv"
