"""Reads a constraint's token table in NumPy, as `table_layout.py` describes it."""

import numpy as np

from keras_samplers.constraints import token_table
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.datatypes import table_layout as layout

BYTES = [bytes([byte]) for byte in range(256)]
# Every byte, and tokens that span the parts of a JSON text or end inside a character.
JSON_TOKENS = [
    *BYTES,
    *b'" ": ":" "," "} "}} "] {" [" }, ], }] \\" \\u \\u00 \\n true null'.split(),
    *b'00 12 99 .5 e- a" ab abc name aaaaaaaaaaaa'.split(),
    *(b'", "', b'": ', b", ", "é".encode(), "日本".encode()[:4], "😀".encode()),
]
STOP_TOKEN = 0


class Walker:
    """Follows a constraint's table, in which token `i + 1` is `tokens[i]`.

    A position is a pair of a pointer to a state, and the slack.
    """

    def __init__(self, constraint, tokens):
        self.tokens = [b"", *tokens]
        table = token_table.table_for(constraint, Vocabulary(self.tokens), [STOP_TOKEN])
        self.table = np.zeros_like(table.array)
        table.write(self.table)
        self.columns = self.table[layout.COLUMNS :][: len(self.tokens)]
        self.start = int(self.table[layout.START]), 0
        # Random walks favour the tokens that close something, so that they end.
        closing = [not token or set(token) & set(b'"]},@') for token in self.tokens]
        self._bias = np.array([8 if closes else 1 for closes in closing])
        self._masks = {}

    def allowed(self, position):
        """A bool for each token."""
        if position not in self._masks:
            state, slack = position
            entries = self.table[self.table[state] + self.columns]
            fits = entries // layout.PER_SLACK <= slack
            self._masks[position] = (entries != layout.BANNED) & fits
        return self._masks[position]

    def after(self, position, token):
        """The position after an allowed `token`."""
        state, slack = position
        read = self.table.item
        entry = read(read(state) + self.columns.item(token))
        slack_used, edge = divmod(entry // layout.STATUSES, layout.EDGES)
        edge_pointer = state + layout.FIRST_EDGE + 2 * edge
        new_slack = read(edge_pointer + 1)
        return read(edge_pointer), slack - slack_used if new_slack < 0 else new_slack

    def walk(self, rng, max_tokens=3000):
        """A random text, or `None` if it is not complete after `max_tokens`."""
        weights = rng.exponential(size=len(self.tokens)) ** 2 * self._bias
        cumulative_weights = {}
        position = self.start
        text = b""
        for _ in range(max_tokens):
            if position not in cumulative_weights:
                ends = (weights * self.allowed(position)).cumsum()
                assert ends[-1] > 0, f"A dead end after {text}"
                cumulative_weights[position] = ends
            ends = cumulative_weights[position]
            token = ends.searchsorted(rng.random() * ends[-1], "right")
            if token == STOP_TOKEN:
                return text.decode()
            position = self.after(position, token)
            text += self.tokens[token]
        return None
