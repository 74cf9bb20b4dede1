"""`fast_forward`: where only one text can follow, keeps its longest spelling alone.

A state's *forced text* is what must follow it, up to the next choice or the first point
at which the text is complete. Of the tokens that spell a beginning of it, all but the
longest are banned. A token that runs past its end stays allowed, since it makes the
next choice too: a model writes ` no` as one token, even if the space is forced.
"""

import collections
import graphlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.token_classes import TokenClasses
from keras_samplers.constraints.vocabulary import Vocabulary

NO_TOKEN = -1
_IdsBySpelling = Mapping[bytes, list[int]]


class ForcedTokens(NamedTuple):
    """The token that comes next in each state's forced text, or `NO_TOKEN`.

    Attributes:
        inside: `[states]`, inside a text.
        first: In state 0, when no text has come before.
    """

    inside: np.ndarray
    first: int

    @classmethod
    def none(cls, automaton: Automaton) -> "ForcedTokens":
        """For a constraint that leaves every spelling open."""
        return cls(np.full(len(automaton.complete), NO_TOKEN), NO_TOKEN)


def ban_short_spellings(
    automaton: Automaton, vocabulary: Vocabulary, classes: TokenClasses
) -> tuple[TokenClasses, ForcedTokens]:
    """Returns `classes` without the moves of tokens that are shorter than need be."""
    inside_ids = _by_spelling(vocabulary.spellings[: len(vocabulary)])
    inside_ids.pop(b"", None)  # Special tokens.
    speller = _Speller(automaton, inside_ids)
    forced = ForcedTokens.none(automaton).inside
    banned_states = collections.defaultdict(list)
    for state in speller.forced_states:
        longest, shorter = speller.choose(state, inside_ids)
        if longest:
            # Of equal spellings the last is the ordinary one, and not a byte token.
            forced[state] = inside_ids[longest][-1]
        for spelling in shorter:
            banned_states[spelling].append(state)

    effects = list(classes.effects)
    inside = classes.inside.copy()
    first = classes.first.copy()

    def ban(token_classes: np.ndarray, ids: list[int], states: list[int]) -> None:
        effect = effects[token_classes[ids[0]]]
        token_classes[ids] = len(effects)
        effects.append(effect.select(~np.isin(effect.sources, states)))

    for spelling, states in banned_states.items():
        ban(inside, inside_ids[spelling], states)

    first_ids = _by_spelling(
        vocabulary.spellings[index] for index in vocabulary.first_spellings
    )
    longest, shorter = speller.choose(0, first_ids)
    for spelling in shorter:
        ban(first, first_ids[spelling], [0])
    forced_first = first_ids[longest][-1] if longest else NO_TOKEN
    return TokenClasses(effects, inside, first), ForcedTokens(forced, forced_first)


def _by_spelling(spellings: Iterable[bytes]) -> dict[bytes, list[int]]:
    ids: dict[bytes, list[int]] = {}
    for token, spelling in enumerate(spellings):
        ids.setdefault(spelling, []).append(token)
    return ids


class _Speller:
    """Finds the tokens that spell the beginning of a state's forced text.

    Attributes:
        forced_states: The states that have such a text. Each comes after the state that
            its first byte leads to.
    """

    def __init__(self, automaton: Automaton, ids: _IdsBySpelling) -> None:
        self._longest_token = max(map(len, ids), default=0)
        self._forced_moves = _forced_moves(automaton)
        self.forced_states = _from_last_to_first(self._forced_moves)
        # The states whose forced text no run of tokens spells to its very end.
        self._unspellable: set[int] = set()
        for state in self.forced_states:
            if not self.choose(state, ids)[0]:
                self._unspellable.add(state)

    def choose(self, state: int, ids: _IdsBySpelling) -> tuple[bytes, list[bytes]]:
        """Chooses among the spellings in `ids` that begin the state's forced text.

        Returns:
            The longest after which the rest can be spelled too, and all the others. If
            there is no such spelling, both are empty, and so nothing is banned.
        """
        text = b""
        longest = b""
        spellings = [text] if text in ids else []
        while state in self._forced_moves and len(text) < self._longest_token:
            byte, state = self._forced_moves[state]
            text += byte
            if text in ids:
                spellings.append(text)
                if state not in self._unspellable:
                    longest = text
        if not longest:
            return b"", []
        return longest, [spelling for spelling in spellings if spelling != longest]


def _forced_moves(automaton: Automaton) -> dict[int, tuple[bytes, int]]:
    """For each state that only one byte can follow: that byte, and the next state."""
    is_allowed = automaton.transitions >= 0  # [classes, states]
    class_sizes = np.bincount(automaton.byte_classes)
    is_forced = (class_sizes @ is_allowed == 1) & ~automaton.complete
    states = np.flatnonzero(is_forced & automaton.fast_forwards)
    byte_classes = is_allowed[:, states].argmax(axis=0)
    _, first_bytes = np.unique(automaton.byte_classes, return_index=True)
    targets = automaton.transitions[byte_classes, states]
    return {
        int(state): (bytes([byte]), int(target))
        for state, byte, target in zip(
            states, first_bytes[byte_classes], targets, strict=True
        )
    }


def _from_last_to_first(forced_moves: Mapping[int, tuple[bytes, int]]) -> list[int]:
    """Sorts the states. Their moves have no cycle, since each leads to a valid text."""
    targets = {state: [target] for state, (_, target) in forced_moves.items()}
    order = graphlib.TopologicalSorter(targets).static_order()
    return [state for state in order if state in forced_moves]
