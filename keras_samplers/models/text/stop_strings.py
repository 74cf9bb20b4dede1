"""Stop strings, as an automaton over tokens that the compiled loop can run."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from keras_samplers.models.text import special_tokens


class StopAutomaton:
    """Finds `strings` in generated text, however they fall across its tokens.

    Args:
        strings: The stop strings.
        by_token: The bytes that each token adds to a text.
        special_ids: The id of each special token, by its spelling. A string that
            spells one matches that token, as well as the letters.

    Attributes:
        visible: What a text shows of the strings.
        transitions: int32 `[states, V]`, for the processor `StopStrings`. A state is
            the longest end of the text that begins one of the strings.
    """

    def __init__(
        self,
        strings: Sequence[str],
        by_token: Sequence[bytes],
        special_ids: Mapping[str, int] = MappingProxyType({}),
    ) -> None:
        self.strings, self._token_bytes = tuple(strings), list(by_token)
        unseen = {
            k: i
            for k, i in special_ids.items()
            if i < len(by_token) and not by_token[i]
        }
        special, targets = special_tokens.pattern(unseen), [x.encode() for x in strings]
        for parts in map(special.split, strings):
            for spelling in parts[1::2]:  # It gets bytes that no UTF-8 text has.
                digits = bytes(0xF8 + int(x) for x in np.base_repr(unseen[spelling], 7))
                self._token_bytes[unseen[spelling]] = b"\xff" + digits + b"\xff"
            targets += [
                b"".join(
                    self._token_bytes[unseen[x]] if i % 2 else x.encode()
                    for i, x in enumerate(parts)
                )
            ]
        self._targets = list(dict.fromkeys(targets))
        shown = (special.sub("", string) for string in strings)
        self.visible = tuple(dict.fromkeys(filter(None, (*strings, *shown))))
        self.transitions = self._by_token(*self._by_byte())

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
        sizes = np.array([len(x) for x in self._token_bytes])
        offsets = np.cumsum(sizes) - sizes
        data = np.frombuffer(b"".join(self._token_bytes), "uint8")
        states = np.arange(len(moves), dtype="int32")[:, None].repeat(
            len(sizes), axis=1
        )
        found = np.zeros(states.shape, bool)
        for place in range(sizes.max()):
            tokens = np.flatnonzero(sizes > place)
            states[:, tokens] = moves[states[:, tokens], data[offsets[tokens] + place]]
            found[:, tokens] |= hits[states[:, tokens]]
        return 2 * states + found
