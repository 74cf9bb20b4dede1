"""A deterministic automaton over bytes, as arrays."""

import collections
import dataclasses

import numpy as np

from keras_samplers.constraints.expressions import Expression


class MixedCaps(Exception):
    """One counter cannot serve, since a string may have any of several `limits`."""

    def __init__(self, limits: frozenset[int]) -> None:
        self.limits = limits


@dataclasses.dataclass(frozen=True, eq=False)
class Automaton:
    """It starts in state 0, and a complete text can be reached from every state.

    A state for each length would make a string with a `maxLength` large. So there is
    one counter, the slack: how many characters the string may have beyond its shortest
    completion. It is set where the string opens, and must never fall below 0.

    Attributes:
        byte_classes: `[256]`. Bytes of one class act alike in all states.
        moves: int32 `[classes, states]`, the next state or -1.
        complete: bool `[states]`.
        caps: int32 `[states]`, the `maxLength` of the string that the state is in, or
            0. It is negated inside a character.
        needs: int32 `[states]`, the fewest characters that complete such a string.
    """

    byte_classes: np.ndarray
    moves: np.ndarray
    complete: np.ndarray
    caps: np.ndarray
    needs: np.ndarray

    def slack_used(self, states: np.ndarray, after: np.ndarray) -> np.ndarray:
        """By each move."""
        own, new = self.caps[states], self.caps[after]
        begun = (own > 0) & (new != 0)
        return np.where(own != 0, begun + self.needs[after] - self.needs[states], 0)

    def slack_set(self, states: np.ndarray, after: np.ndarray) -> np.ndarray:
        """What each move sets the slack to; -1 inside a string, where it is kept."""
        kept = (self.caps[states] != 0) & (self.caps[after] != 0)
        return np.where(kept, -1, self.caps[after] - self.needs[after])

    def matches(self, text: bytes) -> bool:
        path = [0]
        for byte_class in self.byte_classes[np.frombuffer(text, "uint8")]:
            path.append(self.moves[byte_class, path[-1]])
            if path[-1] < 0:
                return False
        moves, slack = (np.array(path[:-1], int), np.array(path[1:], int)), 0
        for used, new in zip(
            self.slack_used(*moves), self.slack_set(*moves), strict=True
        ):
            if used > slack:
                return False
            slack = slack - used if new < 0 else new
        return bool(self.complete[path[-1]])


def build(expression: Expression) -> Automaton | None:
    """`None` if nothing matches."""
    sources: dict[Expression, list[Expression]] = {x: [] for x in expression.states()}
    for state in sources:
        for _, after in state.edges:
            sources[after].append(state)
    states = _alive(sources)
    if not states:
        return None
    if mixed := frozenset().union(*(x.caps for x in states if len(x.caps) > 1)):
        raise MixedCaps(frozenset(map(abs, mixed)) - {0})
    numbers = {state: i for i, state in enumerate(states)}
    by_bytes: dict[int, list[int]] = {0: []}
    for i, state in enumerate(states):
        for own, after in state.edges:
            if after in numbers:
                by_bytes.setdefault(own, []).extend((i, numbers[after]))
    packed = b"".join(own.to_bytes(32, "little") for own in by_bytes)
    members = np.unpackbits(np.frombuffer(packed, "uint8"), bitorder="little")
    sets, byte_classes = np.unique(
        members.reshape(-1, 256), axis=1, return_inverse=True
    )
    moves = np.full((sets.shape[1], len(states)), -1, "int32")
    for classes, pairs in zip(sets, by_bytes.values(), strict=True):
        moves[np.flatnonzero(classes)[:, None], np.array(pairs[::2], int)] = pairs[1::2]
    return Automaton(
        byte_classes.ravel(),
        moves,
        np.array([state.nullable for state in states]),
        np.array([max(state.caps) for state in states], "int32"),
        np.array(_needs(states, sources), "int32"),
    )


def _alive(sources: dict[Expression, list[Expression]]) -> list[Expression]:
    """The states that lead to a complete text, in their order."""
    unseen, found = dict(sources), [state for state in sources if state.nullable]
    for state in found:
        found += unseen.pop(state, ())
    return [state for state in sources if state not in unseen]


def _needs(
    states: list[Expression], sources: dict[Expression, list[Expression]]
) -> list[int]:
    """A breadth-first search back from the ends of strings."""
    needs: dict[Expression, int] = {}
    queue = collections.deque((x, 0) for x in states if 0 in x.caps)
    while queue:
        state, need = queue.popleft()
        if state not in needs:
            needs[state] = need
            for source in (x for x in sources[state] if 0 not in x.caps):
                if 0 not in state.caps and max(source.caps) > 0:
                    queue.append((source, need + 1))
                else:
                    queue.appendleft((source, need))
    return [needs[state] for state in states]
