"""Reads CSV and TSV, as spreadsheets save them."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from keras_samplers import _limits
from keras_samplers.cli.files import fields, json_records
from keras_samplers.cli.files.lines import place

DELIMITERS = ",;\t"
_NO_DELIMITER = "\x1f"  # With one column, a comma or a semicolon is part of the cell.
_TITLE_LINES = 20  # How far below a title the header is looked for.
_JSON_COLUMNS = ("messages", fields.OVERRIDE)


def _cells(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(_limits.LINE)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _delimiter(line: str, keys: Sequence[str], among: str = DELIMITERS) -> str | None:
    """That with which `line` is a header that has a prompt column."""
    names = {key.strip().casefold() for key in keys}
    splits = {x: [cell.strip().casefold() for cell in _cells(line, x)] for x in among}
    fitting = [x for x in among if names.intersection(splits[x])]
    best = max(fitting, key=lambda x: len(splits[x]), default=None)
    return best if best is None or len(splits[best]) > 1 else _NO_DELIMITER


def may_begin(line: str, keys: Sequence[str], delimiters: str) -> bool:
    """Whether a file's first `line` is more likely a header than a prompt."""
    delimiter = _delimiter(line, keys, delimiters)
    return delimiter not in (None, _NO_DELIMITER) and f"{delimiter} " not in line


def read(
    lines: Iterator[str], name: str, keys: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row that is not empty, by the names in the header, after its place."""
    for above, first in enumerate(lines):  # noqa: B007
        if re.sub(r'^"?sep=.|[\s",;]', "", first):  # Excel's note of the delimiter.
            break
    else:
        return
    if (delimiter := _delimiter(first, keys)) is None:
        raise ValueError(_no_header(first, lines, name, above + 1, keys))
    reader = csv.reader(
        (f"{line}\n" for line in itertools.chain([first], lines)),
        delimiter=delimiter,
        skipinitialspace=f"{delimiter} " in first,
        strict=True,
    )
    header: list[str] = []
    while True:
        here = place(name, above + reader.line_num + 1)
        try:
            if (row := next(reader, None)) is None:
                return
        except csv.Error as error:
            raise ValueError(
                f"{here}: A quoted cell does not end as it should ({error}). Put a "
                'cell that has a " in quotes, and write that one twice.'
            ) from None
        try:
            if not header:
                header = _header(row)
            elif any(x.strip() for x in row) and [x.strip() for x in row] != header:
                yield here, _record(header, row, keys, here)
        except ValueError as error:
            raise ValueError(f"{here}: {error}") from None


def _no_header(
    first: str, lines: Iterator[str], name: str, number: int, keys: Sequence[str]
) -> str:
    for below, line in enumerate(itertools.islice(lines, _TITLE_LINES), number + 1):
        if _delimiter(line, keys) is not None:
            return (
                f"{place(name, number)}: The header must come first, but it is on line "
                f"{below}. Delete the title above it."
            )
    names = max((_cells(first, x) for x in DELIMITERS), key=len)
    return (
        f"{place(name, number)}: {fields.missing('prompt', 'column', keys, names)}. "
        "For a file without a header, add one, or pass `--input-format text`."
    )


def _header(row: list[str]) -> list[str]:
    names = [cell.strip() for cell in row]
    if twice := [x for x in names if x and names.count(x) > 1]:
        raise ValueError(
            f"Each column needs its own name. Received: {twice[0]!r} twice"
        )
    return names


def _record(
    header: list[str], row: list[str], keys: Sequence[str], here: str
) -> dict[str, Any]:
    if any(cell.strip() for cell in row[len(header) :]):
        raise ValueError(
            "A row has more cells than the header. Put a cell that holds the delimiter "
            f"in quotes. Received: {len(row)} cells for {len(header)} columns"
        )
    record: dict[str, Any] = {}
    padded = itertools.chain(row, itertools.repeat(""))
    for number, (name, cell) in enumerate(zip(header, padded, strict=False), 1):
        name = fields.OVERRIDE if name.casefold() == fields.OVERRIDE else name
        if name.casefold() in _JSON_COLUMNS and cell.lstrip().startswith(("[", "{")):
            try:
                record[name] = json_records.parse(cell)
            except ValueError as error:
                raise ValueError(f"`{name}` must be valid JSON. {error}.") from None
        elif name == fields.OVERRIDE and not cell.strip():
            record[name] = None
        elif name or cell:
            record[name or f"column_{number}"] = cell
    if record[fields.find(filter(None, header), keys) or ""] == "":
        warnings.warn(f"{here}: The prompt's cell is empty.", stacklevel=1)
    return record
