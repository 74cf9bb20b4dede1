"""Stop strings, as an automaton over tokens that the compiled loop can run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_samplers import _limits
from keras_samplers._checks import complaint


def check(value: Any) -> tuple[str, ...]:
    strings = [value] if isinstance(value, str) else [] if value is None else value
    expected = "a text or a list of texts, none of them empty"
    if not isinstance(strings, list | tuple) or not all(
        isinstance(s, str) for s in strings
    ):
        raise TypeError(complaint("stop_strings", expected, value))
    if not all(strings):
        raise ValueError(complaint("stop_strings", expected, value))
    if sum(len(string.encode()) for string in strings) > _limits.STOP_STRING_BYTES:
        expected = f"at most {_limits.STOP_STRING_BYTES} bytes in all"
        raise ValueError(complaint("stop_strings", expected, value))
    return tuple(strings)


class StopStrings:
    """Finds `strings` in generated text, however they fall across its tokens.

    Attributes:
        table: int32 `[states, V]`, see `Task.stop_table`. A state is the longest end
            of the text that begins one of the strings.
    """

    def __init__(self, strings: Sequence[str], pieces: Sequence[bytes]) -> None:
        self.strings = tuple(strings)
        self._targets = [string.encode() for string in strings]
        self._pieces = pieces
        self.table = self._by_token(*self._by_byte())

    def _by_byte(self) -> tuple[np.ndarray, np.ndarray]:
        """The next state `[states, 256]`, and whether a state ends with a string."""
        starts = {t[:n] for t in self._targets for n in range(len(t) + 1)}
        states = {
            start: i
            for i, start in enumerate(sorted(starts, key=lambda s: (len(s), s)))
        }
        # Rounded up, so that other strings rarely need another compilation.
        moves = np.zeros((-(-len(states) // 16) * 16, 256), "int32")
        hits = np.zeros(len(moves), bool)
        for start, state in states.items():
            if start:  # It moves as its longest proper end does, but for its own bytes.
                end = next(
                    start[n:] for n in range(1, len(start) + 1) if start[n:] in states
                )
                moves[state] = moves[states[end]]
            for byte in range(256):
                moves[state, byte] = states.get(
                    start + bytes([byte]), moves[state, byte]
                )
            hits[state] = start.endswith(tuple(self._targets))
        return moves, hits

    def _by_token(self, moves: np.ndarray, hits: np.ndarray) -> np.ndarray:
        sizes = np.array([len(piece) for piece in self._pieces])
        offsets = np.cumsum(sizes) - sizes
        data = np.frombuffer(b"".join(self._pieces), "uint8")
        states = np.arange(len(moves), dtype="int32")[:, None].repeat(
            len(sizes), axis=1
        )
        found = np.zeros(states.shape, bool)
        for place in range(sizes.max()):
            tokens = np.flatnonzero(sizes > place)
            states[:, tokens] = moves[states[:, tokens], data[offsets[tokens] + place]]
            found[:, tokens] |= hits[states[:, tokens]]
        return 2 * states + found

    def cut(self, text: str, generated: Sequence[int]) -> str:
        """`text`, which ends with `generated`, up to a string that ended it."""
        data = b"".join(self._pieces[token] for token in generated)
        last = len(data) - len(self._pieces[generated[-1]]) if generated else 0
        starts = [data.find(t, max(last - len(t) + 1, 0)) for t in self._targets]
        start = min((start for start in starts if start >= 0), default=len(data))
        return text[: max(len(text) - len(data[start:].decode(errors="replace")), 0)]
