"""A constraint's automaton over tokens, as one int32 vector that the loop can read.

A pointer is a place in the vector. In order, it holds:

- A header: the number of tokens, and pointers to three states.
- The column of each token, and one more for all ids beyond them. Tokens that act alike
  share a column.
- Rows, with an entry for each column. States that sort the tokens alike share a row.
  An entry is `(slack used * EDGES + edge) * STATUSES + status after it`, or `BANNED`.
- The states, as pairs: a pointer to the row, and the status; then for each edge, a
  pointer to the next state, and the new slack or -1.

`constraints/automaton.py` explains the slack. A token is allowed if the slack suffices.
"""

import dataclasses
from collections.abc import Hashable

import numpy as np

# The header. At `FIRST`, no text has come before. `DEAD` allows nothing.
SIZE, START, FIRST, DEAD, COLUMNS = range(5)
SPECIAL, STOP = range(2)  # Columns.
COMPLETE, FINAL = 1, 2  # The statuses of a valid text. No token can follow a final one.
STATUSES, EDGES, MOST_USED = 4, 2**18, 2046
PER_SLACK = EDGES * STATUSES
BANNED = (MOST_USED + 1) * PER_SLACK


@dataclasses.dataclass(frozen=True)
class TokenTable:
    """`key` stands for `array`, which has no stop ids yet and is shared."""

    key: Hashable
    stop_ids: frozenset[int]
    array: np.ndarray = dataclasses.field(compare=False)

    def write(self, target: np.ndarray) -> None:
        target[: len(self.array)] = self.array
        target[[COLUMNS + token for token in self.stop_ids]] = STOP
