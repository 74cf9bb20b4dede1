"""Reads CSV and TSV, as spreadsheets save them."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence

from keras_samplers.arguments import size_limits
from keras_samplers.cli.files import fields, json_records, stray_quotes
from keras_samplers.cli.files.lines import place

DELIMITERS = ",;\t"
_NO_DELIMITER = "\x1f"  # With one column, a comma or a semicolon is part of the cell.
_TITLE_LINES = 20  # How far below a title the header is looked for.
_JSON_COLUMNS = ("messages", fields.OVERRIDE)
# All that a line above the header may have: empty cells, or Excel's `sep=;`.
_FILLER = re.compile(r'^"?sep=.|[\s",;]')


def _cells(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(size_limits.LINE)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _header_delimiter(
    line: str, keys: Sequence[str], candidates: str = DELIMITERS
) -> str | None:
    """The delimiter that splits `line` into the most columns, one of them in `keys`.

    It is `_NO_DELIMITER` for a header of one column, and `None` if `line` is no header.
    """
    prompt_names = set(map(fields.normalized, keys))
    num_columns = {}
    for delimiter in candidates:
        names = list(map(fields.normalized, _cells(line, delimiter)))
        if prompt_names.intersection(names):
            num_columns[delimiter] = len(names)
    if not num_columns:
        return None
    best = max(num_columns, key=num_columns.__getitem__)
    return best if num_columns[best] > 1 else _NO_DELIMITER


def looks_like_header(first_line: str, keys: Sequence[str], delimiters: str) -> bool:
    """Whether a file's first line is more likely a header than a prompt."""
    delimiter = _header_delimiter(first_line, keys, delimiters)
    # In prose, a space follows each comma.
    return delimiter not in (None, _NO_DELIMITER) and f"{delimiter} " not in first_line


def read(
    lines: Iterator[str], file_name: str, keys: Sequence[str], is_tsv: bool
) -> Iterator[tuple[str, dict[str, object]]]:
    """Yields the place of each row that is not empty, and its cells by column name.

    Args:
        lines: The file's lines, without their ends.
        file_name: What messages call the file.
        keys: The names that the prompt's column may have.
        is_tsv: Whether the file is said to be TSV. Its header decides the delimiter.
    """
    with_content = (
        (number, line) for number, line in enumerate(lines, 1) if _FILLER.sub("", line)
    )
    if (first := next(with_content, None)) is None:
        return
    header_number, header_line = first
    if (delimiter := _header_delimiter(header_line, keys)) is None:
        problem = _no_header_message(header_line, header_number, lines, keys)
        raise ValueError(f"{place(file_name, header_number)}: {problem}")
    row_lines: list[str] = []  # Those of the row that is being read.

    def lines_for_reader() -> Iterator[str]:
        for line in itertools.chain([header_line], lines):
            row_lines.append(line)
            yield f"{line}\n"

    reader = csv.reader(
        lines_for_reader(),
        delimiter=delimiter,
        skipinitialspace=f"{delimiter} " in header_line,
        strict=True,
    )
    quotes = stray_quotes.Watch(header_line, delimiter, is_tsv or delimiter == "\t")
    header: list[str] = []
    while True:
        number = header_number + reader.line_num
        where = place(file_name, number)
        row_lines.clear()
        try:
            if (row := next(reader, None)) is None:
                return
        except csv.Error as error:
            raise ValueError(
                f"{place(file_name, number, len(row_lines))}: A quoted cell does not "
                f"end as it should ({error}). {stray_quotes.ADVICE}."
            ) from None
        if header:
            span = place(file_name, number, len(row_lines))
            quotes.check(row, row_lines, len(header), span)
        stripped = [cell.strip() for cell in row]
        try:
            if not header:
                header = _checked_header(stripped)
            elif any(stripped) and stripped != header:  # Joined files repeat it.
                yield where, _record(header, row, keys, where)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None


def _no_header_message(
    line: str, line_number: int, later_lines: Iterator[str], keys: Sequence[str]
) -> str:
    """Says why a file's first `line` is not its header."""
    next_lines = itertools.islice(later_lines, _TITLE_LINES)
    for number, candidate in enumerate(next_lines, line_number + 1):
        if _header_delimiter(candidate, keys) is not None:
            return (
                f"The header must come first, but it is on line {number}. "
                "Delete the title above it."
            )
    names = max((_cells(line, delimiter) for delimiter in DELIMITERS), key=len)
    return (
        f"{fields.missing_message('prompt', 'column', keys, names)}. "
        "For a file without a header, add one, or pass `--input-format text`."
    )


def _checked_header(names: list[str]) -> list[str]:
    for name in names:
        if name and names.count(name) > 1:
            raise ValueError(
                f"Each column needs its own name. Received: {name!r} twice"
            )
    return names


def _record(
    header: list[str], row: list[str], keys: Sequence[str], where: str
) -> dict[str, object]:
    """A row's cells by their columns' names. They stay text, except in JSON columns."""
    if any(cell.strip() for cell in row[len(header) :]):
        raise ValueError(
            "A row has more cells than the header. Put a cell that holds the delimiter "
            f"in quotes. Received: {len(row)} cells for {len(header)} columns"
        )
    record: dict[str, object] = {}
    padded_row = itertools.chain(row, itertools.repeat(""))
    for number, (name, cell) in enumerate(zip(header, padded_row, strict=False), 1):
        if name.casefold() == fields.OVERRIDE:
            name = fields.OVERRIDE
        if name.casefold() in _JSON_COLUMNS and cell.lstrip().startswith(("[", "{")):
            try:
                record[name] = json_records.parse(cell)
            except ValueError as error:
                raise ValueError(f"`{name}` must be valid JSON. {error}.") from None
        elif name == fields.OVERRIDE and not cell.strip():
            record[name] = None
        elif name or cell:
            record[name or f"column_{number}"] = cell
    prompt_column = fields.find(filter(None, header), keys) or ""
    if record[prompt_column] == "":
        warnings.warn(f"{where}: The prompt's cell is empty.", stacklevel=1)
    return record
