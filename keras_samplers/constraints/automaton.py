"""A deterministic automaton over bytes, stored as arrays."""

import collections
import dataclasses

import numpy as np

from keras_samplers.constraints.expressions import EPSILON, Edges, Expression

# For each state, the states that have an edge to it.
_Predecessors = dict[Expression, list[Expression]]


class MixedCaps(Exception):
    """In some state a string may have any of several length `limits`.

    The automaton has one counter, which cannot follow more than one of them.
    """

    def __init__(self, limits: frozenset[int]) -> None:
        self.limits = limits


@dataclasses.dataclass(frozen=True, eq=False)
class Automaton:
    """An automaton that starts in state 0. Every state can lead to a complete text.

    A state for each length would make a string with a `maxLength` large. So the
    automaton has one counter, the slack: how many characters the current string may
    have beyond its shortest completion. The slack is set where the string opens, and
    must never fall below 0.

    Attributes:
        byte_classes: `[256]`, the class of each byte. Bytes of one class have the same
            effect in every state.
        transitions: int32 `[classes, states]`, the next state, or -1 if there is none.
        complete: bool `[states]`, whether the text so far is valid.
        caps: int32 `[states]`, the `maxLength` of the string that the state is in, or
            0. It is negated in the middle of a character.
        min_remaining: int32 `[states]`, the fewest characters that complete that
            string, or 0.
        fast_forwards: bool `[states]`, whether text that is forced there must be
            written in its longest tokens.
    """

    byte_classes: np.ndarray
    transitions: np.ndarray
    complete: np.ndarray
    caps: np.ndarray
    min_remaining: np.ndarray
    fast_forwards: np.ndarray

    def fast_forwarding(self) -> "Automaton":
        """A copy in which all states fast-forward."""
        return dataclasses.replace(self, fast_forwards=np.ones_like(self.complete))

    def ends_with_each(self, text: bytes) -> bool:
        """Whether nothing can follow `text`, wherever it occurs."""
        states = np.arange(len(self.complete))
        for byte in text:
            states = self.transitions[self.byte_classes[byte], states]
            states = states[states >= 0]
        return bool((self.transitions[:, states] < 0).all())

    def slack_used(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The slack that each transition from `sources` to `targets` uses up."""
        source_caps = self.caps[sources]
        begins_character = (source_caps > 0) & (self.caps[targets] != 0)
        growth = self.min_remaining[targets] - self.min_remaining[sources]
        return np.where(source_caps != 0, begins_character + growth, 0)

    def slack_set(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The value that each transition sets the slack to.

        It is -1 for a transition inside a capped string, which keeps the counter.
        """
        inside_string = (self.caps[sources] != 0) & (self.caps[targets] != 0)
        initial_slack = self.caps[targets] - self.min_remaining[targets]
        return np.where(inside_string, -1, initial_slack)

    def matches(self, text: bytes) -> bool:
        """Whether `text` is complete and valid."""
        path = [0]
        for byte_class in self.byte_classes[np.frombuffer(text, "uint8")]:
            path.append(self.transitions[byte_class, path[-1]])
            if path[-1] < 0:
                return False
        sources = np.array(path[:-1], int)
        targets = np.array(path[1:], int)
        slack_used = self.slack_used(sources, targets)
        slack_set = self.slack_set(sources, targets)
        slack = 0
        for used, new_slack in zip(slack_used, slack_set, strict=True):
            if used > slack:
                return False
            slack = slack - used if new_slack < 0 else new_slack
        return bool(self.complete[path[-1]])


def build(expression: Expression) -> Automaton | None:
    """Builds the automaton of `expression`. Returns `None` if no text matches it.

    Raises:
        MixedCaps: If one counter is not enough for its capped strings.
        TooLarge: If it needs too many states, or too much work.
    """
    predecessors: _Predecessors = {state: [] for state in expression.states()}
    for state in predecessors:
        for _, target in state.edges:
            predecessors[target].append(state)
    states = _live_states(predecessors)
    if not states:
        return None
    mixed_caps = {cap for state in states if len(state.caps) > 1 for cap in state.caps}
    if mixed_caps:
        raise MixedCaps(frozenset(map(abs, mixed_caps)) - {0})
    byte_classes, transitions = _transition_table(states)
    return Automaton(
        byte_classes,
        transitions,
        complete=np.array([state.nullable for state in states]),
        caps=np.array([max(state.caps) for state in states], "int32"),
        min_remaining=np.array(_min_remaining(states, predecessors), "int32"),
        fast_forwards=np.array([state.fast_forwards for state in states]),
    )


class _State(Expression):
    """The texts that an automaton accepts from one of its states on."""

    __slots__ = ("fast_forwards", "known_edges")
    fast_forwards: bool
    known_edges: Edges

    def derive(self) -> Edges:
        return self.known_edges


def as_expression(automaton: Automaton) -> Expression:
    """Undoes `build`, so that a finished automaton can be a part of a larger one."""
    byte_sets = [0] * len(automaton.transitions)
    for byte, byte_class in enumerate(automaton.byte_classes.tolist()):
        byte_sets[byte_class] |= 1 << byte
    has_edges = automaton.transitions.max(axis=0) >= 0
    caps = {cap: frozenset({cap}) for cap in np.unique(automaton.caps).tolist()}
    states = [
        _State(bool(complete), caps[cap]) if goes_on else EPSILON
        for complete, cap, goes_on in zip(
            automaton.complete, automaton.caps.tolist(), has_edges, strict=True
        )
    ]
    for index, state in enumerate(states):
        if not isinstance(state, _State):
            continue
        bytes_by_target: dict[int, int] = collections.defaultdict(int)
        targets = automaton.transitions[:, index].tolist()
        for byte_set, target in zip(byte_sets, targets, strict=True):
            if target >= 0:
                bytes_by_target[target] |= byte_set
        state.known_edges = [
            (x, states[target]) for target, x in bytes_by_target.items()
        ]
        state.fast_forwards = bool(automaton.fast_forwards[index])
    return states[0]


def _live_states(predecessors: _Predecessors) -> list[Expression]:
    """The states that can lead to a complete text, in their original order."""
    unvisited = dict(predecessors)
    queue = [state for state in predecessors if state.nullable]
    for state in queue:
        queue += unvisited.pop(state, ())
    return [state for state in predecessors if state not in unvisited]


def _transition_table(states: list[Expression]) -> tuple[np.ndarray, np.ndarray]:
    """Returns `Automaton.byte_classes` and `Automaton.transitions`."""
    index_of = {state: index for index, state in enumerate(states)}
    # For each byte set, its edges as `[source, target, source, target, ...]`. The empty
    # set is there so that an automaton with no edges still has a class.
    edges_by_bytes: dict[int, list[int]] = {0: []}
    for source, state in enumerate(states):
        for byte_set, target in state.edges:
            if target in index_of:
                edges = edges_by_bytes.setdefault(byte_set, [])
                edges.extend((source, index_of[target]))
    packed = b"".join(byte_set.to_bytes(32, "little") for byte_set in edges_by_bytes)
    bits = np.unpackbits(np.frombuffer(packed, "uint8"), bitorder="little")
    # Bytes that belong to the same sets form a class. `membership` is [sets, classes].
    membership, byte_classes = np.unique(
        bits.reshape(-1, 256), axis=1, return_inverse=True
    )
    transitions = np.full((membership.shape[1], len(states)), -1, "int32")
    for in_set, edges in zip(membership, edges_by_bytes.values(), strict=True):
        sources = np.array(edges[::2], int)
        transitions[np.flatnonzero(in_set)[:, None], sources] = edges[1::2]
    return byte_classes.ravel(), transitions


def _min_remaining(states: list[Expression], predecessors: _Predecessors) -> list[int]:
    """Computes `Automaton.min_remaining`.

    It is a breadth-first search back from the ends of capped strings, in which an edge
    that begins a character costs 1, and any other edge costs 0.
    """
    remaining: dict[Expression, int] = {}
    queue = collections.deque((state, 0) for state in states if 0 in state.caps)
    while queue:
        state, characters = queue.popleft()
        if state in remaining:
            continue
        remaining[state] = characters
        for source in predecessors[state]:
            if 0 in source.caps:
                continue
            begins_character = 0 not in state.caps and max(source.caps) > 0
            if begins_character:
                queue.append((source, characters + 1))
            else:
                queue.appendleft((source, characters))
    return [remaining[state] for state in states]
