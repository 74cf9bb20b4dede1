"""Sorts tokens into classes by what their bytes do to an automaton, in every state.

Tokens share their beginnings, and most beginnings act alike. So the effect of each
distinct one is extended once by each class of byte that follows it.
"""

from typing import NamedTuple

import numpy as np

from keras_samplers import _limits
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.expressions import TooLarge
from keras_samplers.constraints.vocabulary import Vocabulary


class Effect(NamedTuple):
    """What some bytes do. Each field has an int32 for each state that allows them."""

    sources: np.ndarray
    targets: np.ndarray
    used: np.ndarray  # Of the slack that there was before.
    slack: np.ndarray  # What it is afterwards, or -1 if that depends on what it was.

    def then(self, automaton: Automaton, byte_class: int, counts: bool) -> "Effect":
        """With one more byte. `counts` says whether any state has a cap."""
        after = automaton.moves[byte_class].take(self.targets)
        kept = np.flatnonzero(after >= 0)
        sources, before, used, slack = (x.take(kept) for x in self)
        after = after.take(kept)
        if not counts:
            return Effect(sources, after, used, slack)
        more, new = (
            automaton.slack_used(before, after),
            automaton.slack_set(before, after),
        )
        known = slack >= 0
        left = np.where(new >= 0, new, np.where(known, slack - more, -1))
        fields = sources, after, np.where(known, used, used + more), left
        fits = ~known | (more <= slack)
        return Effect(*(x[fits].astype("int32") for x in fields))


def classify(
    automaton: Automaton, vocabulary: Vocabulary
) -> tuple[np.ndarray, list[Effect]]:
    """The class of each spelling, and the effect of each class."""
    states = np.arange(len(automaton.complete), dtype="int32")
    unknown = -(automaton.caps != 0).astype("int32")
    effects = [Effect(states, states, np.zeros_like(states), unknown)]
    numbers: dict[bytes, int] = {}
    extended: dict[int, int] = {}
    count, counts, size = len(automaton.moves), bool(automaton.caps.any()), 0

    def extend(pair: int) -> int:
        nonlocal size
        if pair not in extended:
            effect = effects[pair // count].then(automaton, pair % count, counts)
            key = b"".join(x.tobytes() for x in effect)
            extended[pair] = numbers.setdefault(key, len(effects))
            if extended[pair] == len(effects):
                effects.append(Effect(*np.frombuffer(key, "int32").reshape(4, -1)))
                if (size := size + len(effect.sources)) > _limits.TOKEN_TABLE:
                    raise TooLarge
        return extended[pair]

    classes = np.zeros(len(vocabulary.sizes), int)
    longer = np.arange(len(classes))
    for place in range(vocabulary.sizes.max(initial=0)):
        longer = longer[vocabulary.sizes[longer] > place]
        data = vocabulary.data[vocabulary.offsets[longer] + place]
        pairs, which = np.unique(
            classes[longer] * count + automaton.byte_classes[data], return_inverse=True
        )
        classes[longer] = np.array([*map(extend, pairs.tolist())])[which]
    # No bytes at all are a token only at the start, where a space was dropped.
    effects[0] = Effect(*(x[:1] for x in effects[0]))
    used, classes = np.unique(classes, return_inverse=True)
    return classes, [effects[i] for i in used]
