"""The layout of a token table: a constraint's automaton as one int32 vector.

`constraints/token_table.py` writes the vector, and the decoding loop reads it. A
pointer is an index into the vector. It has four sections, in this order:

1. A header, with the number of tokens and pointers to three states.
2. The column of each token, and one more column for all ids beyond the vocabulary.
   Tokens that have the same effect share a column.
3. The rows, each with an entry for each column. States whose entries are equal share a
   row. An entry is `BANNED`, or `(slack used * EDGES + edge) * STATUSES + next status`,
   where `edge` numbers one of the state's edges.
4. The states. Each has three fields, and then a pair for each edge: a pointer to the
   next state, and the new slack, or -1 to subtract the slack used from the old one.

The slack is the number of characters that a string with a `maxLength` has to spare; see
`constraints/automaton.py`. A token is allowed if it uses no more slack than there is.
"""

import dataclasses
from collections.abc import Hashable

import numpy as np

# Indices of the header's fields.
SIZE = 0  # The number of tokens.
START = 1  # The start state, when the generated text continues a prompt's text.
FIRST = 2  # The start state, when no text has come before.
DEAD = 3  # The state that allows no token.
COLUMNS = 4  # The end of the header, where the tokens' columns begin.

# Offsets within a state.
ROW = 0  # A pointer to its row.
STATUS = 1
FORCED_TOKEN = 2  # Under `fast_forward`, the next token of a forced text; or else -1.
FIRST_EDGE = 3

# Reserved columns.
SPECIAL = 0  # For tokens that add no text.
STOP = 1  # For stop tokens.

# The statuses of a state. It is 0 while the text is incomplete.
COMPLETE = 1  # The text is valid, and may go on.
FINAL = 2  # The text is valid, and no token can follow.

# How an entry packs its three numbers.
STATUSES = 4
EDGES = 2**18  # The most edges that a state can have.
MOST_USED = 2046  # The most slack that one token can use.
PER_SLACK = EDGES * STATUSES  # What each unit of slack used adds to an entry.
BANNED = (MOST_USED + 1) * PER_SLACK


@dataclasses.dataclass(frozen=True)
class TokenTable:
    """A constraint's table for one vocabulary and one set of stop tokens.

    Attributes:
        key: Identifies `array`, so that comparing tables need not read it.
        stop_ids: The tokens that end a complete text.
        array: The vector, without the stop ids. Tables share it, so it must not change.
        special_ids: The special tokens that the constraint spells, and so allows.
    """

    key: Hashable
    stop_ids: frozenset[int]
    array: np.ndarray = dataclasses.field(compare=False)
    special_ids: tuple[int, ...] = ()

    def write(self, target: np.ndarray) -> None:
        """Copies the vector to the start of `target`, and marks the stop ids there."""
        target[: len(self.array)] = self.array
        target[[COLUMNS + token for token in self.stop_ids]] = STOP
