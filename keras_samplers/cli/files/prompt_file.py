"""Reads a file of prompts: lines of text, JSON Lines, a JSON array, CSV or TSV."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keras_samplers.cli.files import fields, json_records, json_text, lines, table
from keras_samplers.cli.files.failures import closing_unflushed, writing
from keras_samplers.cli.files.fields import Prompt

FORMATS = ("text", "jsonl", "json", "csv", "tsv")
# `.txt` is not among them, since spreadsheets save TSV under that name too.
_FORMATS_BY_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
}


class PromptStore:
    """A copy of `prompts` in a temporary file, which can be iterated many times.

    The input may be a pipe, or too large for memory. `close` deletes the copy.
    """

    def __init__(self, prompts: Iterable[Prompt]) -> None:
        copy_name = f"a copy of the input in {tempfile.gettempdir()}"
        self._count = 0
        with contextlib.ExitStack() as cleanup:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            self._file = cleanup.enter_context(closing_unflushed(file))
            for prompt in prompts:
                line = json_text.dumps(prompt, nan="NaN")
                with writing(copy_name):
                    self._file.write(line.encode(errors="surrogatepass") + b"\n")
                self._count += 1
            with writing(copy_name):
                self._file.flush()
            self.close = cleanup.pop_all().close

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Prompt]:
        self._file.seek(0)
        return (Prompt(*json_text.loads(line)) for line in self._file)


def read(path: str, format: str | None, key: str | None) -> Iterator[Prompt]:
    """Yields the prompts in a file. A bad one raises an error that names its line.

    Args:
        path: The file, or `-` for standard input.
        format: One of `FORMATS`. By default it is inferred from the file's name, or
            else from its first line.
        key: The field or the column that holds the prompt.
    """
    file_name = "standard input" if path == "-" else path
    keys = (key,) if key else fields.PROMPT_KEYS
    first_prompt = None
    for place, record in _records(path, file_name, format, keys):
        try:
            prompt = Prompt(place, fields.with_prompt_first(record, keys))
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        if first_prompt is None:
            first_prompt = prompt
        if (prompt.kind == "ids") != (first_prompt.kind == "ids"):
            raise ValueError(f"{place}: The prompts must be all texts, or all ids.")
        yield prompt
    if first_prompt is None:
        raise ValueError(f"There is no prompt in {file_name}.")


def _records(
    path: str, file_name: str, format: str | None, keys: Sequence[str]
) -> Iterator[tuple[str, object]]:
    """The place and the value of each record: a dict, or a bare prompt."""
    suffix = Path(path).suffix.lower()
    format = format or _FORMATS_BY_SUFFIX.get(suffix)
    text_lines = lines.read(path, file_name)
    if format is None:
        text_lines, lookahead = itertools.tee(text_lines)
        first_line = next(filter(str.strip, lookahead), "")
        del lookahead  # Otherwise `tee` would keep every line for it.
        format = _format_by_content(first_line, suffix, keys)
    if format in ("csv", "tsv"):
        return table.read(text_lines, file_name, keys, is_tsv=format == "tsv")
    if format in ("json", "jsonl"):
        return json_records.read(text_lines, file_name)
    return (
        (lines.place(file_name, number), line)
        for number, line in enumerate(text_lines, 1)
        if line.strip()
    )


def _format_by_content(first_line: str, suffix: str, keys: Sequence[str]) -> str:
    if suffix != ".txt" and json_records.looks_like_json(first_line):
        return "jsonl"
    delimiters = "\t" if suffix == ".txt" else table.DELIMITERS
    if table.looks_like_header(first_line, keys, delimiters):
        return "csv"
    if keys == fields.PROMPT_KEYS:
        return "text"
    # With a `--prompt-key`, the file must have fields.
    return "jsonl" if first_line.lstrip().startswith(("{", "[", '"')) else "csv"
