"""Notices two quotes in a table's text that join the cells between them into one.

Such a table is valid CSV, so only its looks tell it from one whose quotes are meant.
"""

import re
import warnings

ADVICE = 'Put a cell that has a " in quotes, and write that one twice'


class Watch:
    """Checks the rows of one table.

    Args:
        header_line: The header as it is written.
        delimiter: What separates the cells.
        is_tsv: Whether the table is TSV, which many programs write without quoting.
    """

    def __init__(self, header_line: str, delimiter: str, is_tsv: bool) -> None:
        self._is_tsv = is_tsv
        self._quotes_are_meant = '"' in header_line
        self._has_warned = False
        # In prose a space follows a comma, and in code a tab begins a line.
        may_be_prose = delimiter != "\t" and f"{delimiter} " not in header_line
        no_space = "(?! )" if may_be_prose else ""
        self._boundary = re.compile(f"(?<=[^\n\t]){delimiter}{no_space}")

    def check(
        self, row: list[str], lines: list[str], num_columns: int, where: str
    ) -> None:
        """Raises if the row's quotes are probably stray, and warns if they may be.

        Args:
            row: Its cells, as they were read.
            lines: The lines that it was read from.
            num_columns: The number of cells in the header.
            where: How a message names the lines.
        """
        # Whoever doubles a quote inside a cell knows the rules.
        if self._quotes_are_meant or any('""' in line for line in lines):
            return
        signs = self._count_signs(row, lines, num_columns)
        message = (
            f"{where}: All that lies between two quotes reads as one cell, but looks "
            f"like several. {ADVICE}. If it is one cell, quote the header's names."
        )
        if signs > 1:
            raise ValueError(message)
        if signs and not self._has_warned:
            self._has_warned = True
            warnings.warn(message, stacklevel=1)

    def _count_signs(self, row: list[str], lines: list[str], num_columns: int) -> int:
        """How many things suggest that the row's quotes are a part of its text."""
        # How many cells the first and the last line would have without quoting.
        counts = [len(self._boundary.split(line)) for line in (lines[0], lines[-1])]
        if len(lines) == 1:
            may_be_joined = len(row) < num_columns == counts[0]
        else:
            holds_boundary = any("\n" in x and self._boundary.search(x) for x in row)
            may_be_joined = num_columns == 1 or (holds_boundary and min(counts) > 1)
        if not may_be_joined:
            return 0
        # A quote that follows a space opens a quotation, and does not close one.
        ends_in_space = any("\n" in cell and cell.endswith(" ") for cell in row)
        return sum([self._is_tsv, num_columns > 1, ends_in_space])
