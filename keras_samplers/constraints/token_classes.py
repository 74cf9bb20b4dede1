"""Groups tokens into classes that have the same effect in every state of an automaton.

Tokens share prefixes, and most prefixes have the same effect. So the tokens are read
together, a byte at a time, and each distinct effect is extended only once by each class
of byte that follows it.
"""

from typing import NamedTuple

import numpy as np

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.constraints.workspace import TooLarge


class Moves(NamedTuple):
    """A list of moves between states, sorted by source. Each field is int32 `[moves]`.

    The effect of some bytes is such a list, with a move from each state that allows
    them. `Automaton` explains the slack.

    Attributes:
        sources: The state before the move.
        targets: The state after it.
        slack_used: How much the move uses of the slack that there was before.
        new_slack: The slack afterwards, or -1 if it is what remains of the old one.
    """

    sources: np.ndarray
    targets: np.ndarray
    slack_used: np.ndarray
    new_slack: np.ndarray

    def select(self, index: np.ndarray | slice) -> "Moves":
        """The moves at `index`."""
        return Moves(*(field[index] for field in self))


class TokenClasses(NamedTuple):
    """The tokens of a vocabulary, grouped by their effect.

    Attributes:
        effects: The effect of each class.
        inside: `[tokens]`, the class of each token inside a text.
        first: `[tokens]`, its class when no text has come before.
    """

    effects: list[Moves]
    inside: np.ndarray
    first: np.ndarray


def _extend(
    effect: Moves, automaton: Automaton, byte_class: int, has_caps: bool
) -> Moves:
    """The effect of some bytes and one more. `has_caps` says if any state has a cap."""
    targets = automaton.transitions[byte_class].take(effect.targets)
    allowed = np.flatnonzero(targets >= 0)
    sources, before, slack_used, slack = (field.take(allowed) for field in effect)
    targets = targets.take(allowed)
    if not has_caps:
        return Moves(sources, targets, slack_used, slack)
    byte_uses = automaton.slack_used(before, targets)
    byte_sets = automaton.slack_set(before, targets)
    # If earlier bytes have set the slack, this byte draws on that. Otherwise it draws
    # on the slack from before the token, which is not known until decoding.
    slack_is_set = slack >= 0
    slack_used = np.where(slack_is_set, slack_used, slack_used + byte_uses)
    slack_left = np.where(slack_is_set, slack - byte_uses, -1)
    new_slack = np.where(byte_sets >= 0, byte_sets, slack_left)
    fits = ~slack_is_set | (byte_uses <= slack)
    fields = sources, targets, slack_used, new_slack
    return Moves(*(field[fits].astype("int32") for field in fields))


class _EffectSet:
    """The distinct effects of the prefixes so far. The first is that of no bytes."""

    def __init__(self, automaton: Automaton) -> None:
        states = np.arange(len(automaton.complete), dtype="int32")
        new_slack = np.where(automaton.caps != 0, -1, 0).astype("int32")
        self.effects = [Moves(states, states, np.zeros_like(states), new_slack)]
        self._automaton = automaton
        self._has_caps = bool(automaton.caps.any())
        self._index_by_content: dict[bytes, int] = {}
        self._extensions: dict[tuple[int, int], int] = {}
        self._total_moves = 0

    def extend(self, index: int, byte_class: int) -> int:
        """The index of the effect at `index`, followed by a byte of `byte_class`."""
        key = index, byte_class
        if key not in self._extensions:
            prefix = self.effects[index]
            effect = _extend(prefix, self._automaton, byte_class, self._has_caps)
            self._extensions[key] = self._add(effect)
        return self._extensions[key]

    def _add(self, effect: Moves) -> int:
        content = b"".join(field.tobytes() for field in effect)
        index = self._index_by_content.setdefault(content, len(self.effects))
        if index == len(self.effects):
            # These arrays are views of the key, so that the moves are stored once.
            self.effects.append(Moves(*np.frombuffer(content, "int32").reshape(4, -1)))
            self._total_moves += len(effect.sources)
            if self._total_moves > size_limits.TOKEN_TABLE_ENTRIES:
                raise TooLarge
        return index


def classify(automaton: Automaton, vocabulary: Vocabulary) -> TokenClasses:
    """Works out the effect of each token of `vocabulary` in `automaton`."""
    effect_set = _EffectSet(automaton)
    num_byte_classes = len(automaton.transitions)
    classes = np.zeros(len(vocabulary.sizes), int)  # Of each spelling's prefix so far.
    unfinished = np.arange(len(classes))
    for position in range(vocabulary.sizes.max(initial=0)):
        unfinished = unfinished[vocabulary.sizes[unfinished] > position]
        next_bytes = vocabulary.data[vocabulary.offsets[unfinished] + position]
        # Each pair of a prefix's class and a byte's class, as one integer.
        pairs = classes[unfinished] * num_byte_classes
        pairs += automaton.byte_classes[next_bytes]
        distinct_pairs, pair_indices = np.unique(pairs, return_inverse=True)
        new_classes = [
            effect_set.extend(*divmod(pair, num_byte_classes))
            for pair in distinct_pairs.tolist()
        ]
        classes[unfinished] = np.array(new_classes)[pair_indices]
    effects = effect_set.effects
    # A token can add no bytes only in state 0, where its leading space was dropped.
    effects[0] = effects[0].select(slice(1))
    classes_in_use, classes = np.unique(classes, return_inverse=True)
    return TokenClasses(
        effects=[effects[index] for index in classes_in_use],
        inside=classes[: len(vocabulary)],
        first=classes[vocabulary.first_spellings],
    )
