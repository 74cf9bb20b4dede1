"""The lines of a text file, in UTF-8 or UTF-16, with any line ends."""

import io
import itertools
import json
import re
import sys
from collections.abc import Iterator

from keras_samplers import _limits

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def place(name: str, number: int) -> str:
    return f"{name}, line {number}"


def read(path: str, name: str) -> Iterator[str]:
    """Each line of `path`, without its end. `-` is standard input."""
    source = sys.stdin.fileno() if path == "-" else path
    with open(source, "rb", closefd=path != "-") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        # Bad bytes become lone surrogates, so that their line can be named.
        errors = "surrogateescape" if "utf-8" in encoding else "surrogatepass"
        text = io.TextIOWrapper(file, encoding, errors)
        for number in itertools.count(1):
            here = place(name, number)
            try:
                line = text.readline(_limits.LINE + 1)
                whole = number == 1 and line.startswith("[")  # A JSON array, maybe.
                line += text.readline() if whole and not line.endswith("\n") else ""
            except UnicodeError as error:
                raise ValueError(f"{here}: This is not text. {error}") from None
            if not line:
                return
            # Files that were joined have a byte-order mark at each seam.
            line = line.removesuffix("\n").lstrip("\ufeff")
            if len(line) > _limits.LINE and not whole:
                limit = f"{_limits.LINE:,} characters"
                raise ValueError(f"{here}: A line may have at most {limit}.")
            if found := _NOT_TEXT.search(line):
                raise ValueError(
                    f"{here}: Character {found.end()} is not text in UTF-8 or UTF-16. "
                    "Save the file as text in UTF-8."
                )
            yield line
