"""Reads a constraint's token table in NumPy, as its layout describes it."""

import numpy as np

from keras_samplers import _table_layout as layout
from keras_samplers.constraints import token_table
from keras_samplers.constraints.vocabulary import Vocabulary

BYTES = [bytes([x]) for x in range(256)]
# Tokens that span the parts of a JSON text, or end inside a character.
JSON_TOKENS = [
    *BYTES,
    *b'" ": ":" "," "} "}} "] {" [" }, ], }] \\" \\u \\u00 \\n true null'.split(),
    *b'00 12 99 .5 e- a" ab abc name aaaaaaaaaaaa'.split(),
    *(b'", "', b'": ', b", ", "é".encode(), "日本".encode()[:4], "😀".encode()),
]


class Walker:
    """Token 0 is the stop, and token `i + 1` is `tokens[i]`."""

    def __init__(self, constraint, tokens):
        self.tokens = [b"", *tokens]
        table = token_table.table_for(constraint, Vocabulary(self.tokens), [0])
        self.table = np.zeros_like(table.array)
        table.write(self.table)
        self.columns = self.table[layout.COLUMNS :][: len(self.tokens)]
        self.start = self.table[layout.START], 0

    def allowed(self, place):
        state, slack = place
        entries = self.table[self.table[state] + self.columns]
        return (entries != layout.BANNED) & (entries // layout.PER_SLACK <= slack)

    def after(self, place, token):
        state, slack = place
        entry = int(self.table[self.table[state] + self.columns[token]])
        used, edge = divmod(entry // layout.STATUSES, layout.EDGES)
        state, new = self.table[state + 2 + 2 * edge :][:2]
        return state, slack - used if new < 0 else new

    def walk(self, rng, most=3000):
        """A random text, or `None` if it is not complete after `most` tokens."""
        closing = [not x or bool(set(x) & set(b'"]},@')) for x in self.tokens]
        weights = rng.exponential(size=len(closing)) ** 2 * np.where(closing, 8, 1)
        place, text = self.start, b""
        for _ in range(most):
            ends = np.cumsum(weights * self.allowed(place))
            assert ends[-1] > 0, f"A dead end after {text}"
            if not (token := np.searchsorted(ends, rng.random() * ends[-1], "right")):
                return text.decode()
            place, text = self.after(place, token), text + self.tokens[token]
        return None
