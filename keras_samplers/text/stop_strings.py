"""Stop strings, as an automaton over tokens that the compiled loop can run."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from keras_samplers.constraints import byte_codes
from keras_samplers.constraints.byte_codes import byte_code, token_pattern

# The number of states is rounded up to a multiple of this, so that other stop strings
# rarely need another compilation.
_STATE_MULTIPLE = 16


class StopAutomaton:
    """Finds stop strings in generated text, however they fall across its tokens.

    A state is the longest end of the text so far that begins one of the strings. The
    automaton is built over bytes first, as in Aho-Corasick, and then over tokens.

    Args:
        strings: The stop strings.
        token_bytes: The bytes that each token adds to a text.
        special_ids: The id of each special token, by the token's text. A stop string
            that holds such a text matches the token, as well as those characters.

    Attributes:
        strings: The stop strings.
        visible: The strings to look for in decoded text, where special tokens do not
            show: each stop string, with and without the special tokens in it.
        transitions: int32 `[states, V]`, for the processor `StopStrings`. An entry is
            twice the next state, plus 1 if a stop string ends inside that token.
    """

    def __init__(
        self,
        strings: Sequence[str],
        token_bytes: Sequence[bytes],
        special_ids: Mapping[str, int] = MappingProxyType({}),
    ) -> None:
        self.strings = tuple(strings)
        invisible_ids = {
            token_text: token
            for token_text, token in special_ids.items()
            if token < len(token_bytes) and not token_bytes[token]
        }
        special_pattern = token_pattern(invisible_ids)
        stripped = (special_pattern.sub("", string) for string in strings)
        self.visible = tuple(dict.fromkeys(filter(None, (*strings, *stripped))))

        # A special token adds no bytes, so those in a stop string get a code.
        marked_bytes = list(token_bytes)
        targets = {string.encode() for string in strings}
        for string in strings:
            for token_text in special_pattern.findall(string):
                token = invisible_ids[token_text]
                marked_bytes[token] = byte_code(token)
            targets.add(byte_codes.encode(string, invisible_ids))
        next_states, is_match = _byte_automaton(tuple(targets))
        self.transitions = _token_transitions(next_states, is_match, marked_bytes)


def _byte_automaton(targets: tuple[bytes, ...]) -> tuple[np.ndarray, np.ndarray]:
    """An automaton over bytes, with a state for each prefix of one of `targets`.

    Returns:
        int32 `[states, 256]`, the next state after each byte; and bool `[states]`,
        whether the state's prefix ends with a whole target.
    """
    prefixes = {target[:n] for target in targets for n in range(len(target) + 1)}
    shortest_first = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
    states = {prefix: state for state, prefix in enumerate(shortest_first)}
    num_states = math.ceil(len(states) / _STATE_MULTIPLE) * _STATE_MULTIPLE
    next_states = np.zeros((num_states, 256), "int32")
    is_match = np.zeros(num_states, bool)
    for prefix, state in states.items():
        if prefix:
            # A byte that does not extend the prefix acts as after its longest suffix
            # that is a state. That state is shorter, so its row is already filled in.
            suffixes = (prefix[n:] for n in range(1, len(prefix) + 1))
            fallback = next(states[suffix] for suffix in suffixes if suffix in states)
            next_states[state] = next_states[fallback]
        for byte in range(256):
            if (extended := prefix + bytes([byte])) in states:
                next_states[state, byte] = states[extended]
        is_match[state] = prefix.endswith(targets)
    return next_states, is_match


def _token_transitions(
    next_states: np.ndarray, is_match: np.ndarray, token_bytes: Sequence[bytes]
) -> np.ndarray:
    """Runs the byte automaton over every token from every state, all at once."""
    sizes = np.array([len(piece) for piece in token_bytes])
    offsets = np.cumsum(sizes) - sizes
    all_bytes = np.frombuffer(b"".join(token_bytes), "uint8")
    first_states = np.arange(len(next_states), dtype="int32")
    states = first_states[:, None].repeat(len(sizes), axis=1)  # [states, V]
    matched = np.zeros(states.shape, bool)
    for position in range(sizes.max()):
        tokens = np.flatnonzero(sizes > position)
        next_bytes = all_bytes[offsets[tokens] + position]
        states[:, tokens] = next_states[states[:, tokens], next_bytes]
        matched[:, tokens] |= is_match[states[:, tokens]]
    return 2 * states + matched
