"""Reads the lines of a text file, in UTF-8 or UTF-16, with any line ends."""

import io
import itertools
import json
import re
import sys
from collections.abc import Iterator

from keras_samplers.arguments import size_limits

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def place(file_name: str, line_number: int, count: int = 1) -> str:
    """How a message names a line, or `count` lines from that one on."""
    first = f"{file_name}, line {line_number}"
    return first if count <= 1 else f"{first} to line {line_number + count - 1}"


def read(path: str, file_name: str) -> Iterator[str]:
    """Yields each line without its end.

    Args:
        path: The file, or `-` for standard input.
        file_name: What messages call the file.
    """
    source = sys.stdin.fileno() if path == "-" else path
    with open(source, "rb", closefd=path != "-") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        # Bad bytes become lone surrogates, so that their line can be named.
        errors = "surrogateescape" if "utf-8" in encoding else "surrogatepass"
        text = io.TextIOWrapper(file, encoding, errors)
        for number in itertools.count(1):
            where = place(file_name, number)
            try:
                line = text.readline(size_limits.LINE + 1)
                # A JSON array may hold the whole file on one line, of any length.
                may_be_array = number == 1 and line.startswith("[")
                if may_be_array and not line.endswith("\n"):
                    line += text.readline()
            except UnicodeError as error:
                raise ValueError(f"{where}: This is not text. {error}") from None
            if not line:
                return
            # Files that were joined have a byte-order mark at each seam.
            line = line.removesuffix("\n").lstrip("\ufeff")
            if len(line) > size_limits.LINE and not may_be_array:
                limit = f"{size_limits.LINE:,} characters"
                raise ValueError(f"{where}: A line may have at most {limit}.")
            if bad_character := _NOT_TEXT.search(line):
                raise ValueError(
                    f"{where}: Character {bad_character.end()} is not text in UTF-8 or "
                    "UTF-16. Save the file as text in UTF-8."
                )
            yield line
