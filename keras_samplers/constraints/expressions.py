"""Regular expressions over bytes, with intersection and complement.

Each knows its derivatives: what is left to match after one more byte. They are the
states of its automaton. From Brzozowski 1964, "Derivatives of Regular Expressions",
and Owens et al. 2009, "Regular-expression derivatives re-examined".

Equal expressions are one object, so make and use them inside one `workspace()`. A set
of bytes is an integer with a bit for each.
"""

import collections
import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from keras_samplers import _limits

Function = TypeVar("Function", bound=Callable[..., Any])
Edges = list[tuple[int, "Expression"]]  # Disjoint sets of bytes, and what follows each.

_ALL_BYTES = 2**256 - 1
_UNCAPPED = frozenset({0})
_LOCK = threading.Lock()
_memos: list[Any] = []
_steps = 0


class TooLarge(Exception):
    """An automaton would outgrow the limits."""


def memoized(function: Function) -> Function:
    """Keeps the function's results until the workspace ends."""
    _memos.append(functools.cache(function))
    return _memos[-1]


@contextlib.contextmanager
def workspace() -> Iterator[None]:
    global _steps
    with _LOCK:
        _steps, collecting = 0, gc.isenabled()
        gc.disable()  # It would find nothing, and take half of the time.
        try:
            yield
        finally:
            if collecting:
                gc.enable()
            for memo in _memos:
                memo.cache_clear()


def spend(steps: int) -> None:
    """Counts work, so that no constraint takes more than seconds to be refused."""
    global _steps
    _steps += steps
    if _steps > _limits.CONSTRAINT_STEPS:
        raise TooLarge


class Expression:
    """A set of byte strings.

    Attributes:
        nullable: Whether the empty string is one of them.
        caps: The limit of each `capped` string that the next byte may be part of, and
            0 if it may be part of none. Inside a character, the limits are negated.
    """

    __slots__ = ("_edges", "caps", "nullable", "parts")

    def __init__(
        self, nullable: bool, parts: Any = None, caps: frozenset[int] = _UNCAPPED
    ) -> None:
        self.nullable, self.parts, self.caps = nullable, parts, caps
        self._edges: Edges | None = None

    @property
    def edges(self) -> Edges:
        if self._edges is None:
            self._edges = [x for x in self.derive() if x[1] is not NOTHING]
            spend(len(self._edges) + 1)
        return self._edges

    def derive(self) -> Edges:
        return []

    def matches(self, text: bytes) -> bool:
        rest = self
        for byte in text:
            rest = next((x for own, x in rest.edges if own >> byte & 1), NOTHING)
        return rest.nullable

    def states(self) -> Iterator["Expression"]:
        """Itself, and all that can be left of it after some bytes."""
        seen, found = {self}, [self]
        for state in found:
            yield state
            for _, after in state.edges:
                if after not in seen:
                    seen.add(after)
                    found.append(after)
            if len(found) > _limits.CONSTRAINT_STATES:
                raise TooLarge

    def is_empty(self) -> bool:
        return not any(state.nullable for state in self.states())


class _Byte(Expression):
    __slots__ = ()

    def derive(self) -> Edges:
        return [(self.parts, EPSILON)]


class _Sequence(Expression):
    """A head that is no sequence, and a tail."""

    __slots__ = ()

    def derive(self) -> Edges:
        head, tail = self.parts
        edges = [(own, _then(x, tail)) for own, x in head.edges]
        if not head.nullable:
            return edges
        while head.nullable and tail is not EPSILON:
            head, tail = tail.parts if type(tail) is _Sequence else (tail, EPSILON)
            edges += [(own, _then(x, tail)) for own, x in head.edges]
        return _merge(edges)


class _Union(Expression):
    __slots__ = ()

    def derive(self) -> Edges:
        return _merge([edge for part in self.parts for edge in part.edges])


class _Intersection(Expression):
    __slots__ = ()

    def derive(self) -> Edges:
        first, second = self.parts
        return [
            (own & other, intersection(x, y))
            for own, x in first.edges
            for other, y in second.edges
            if own & other
        ]


class _Complement(Expression):
    __slots__ = ()

    def derive(self) -> Edges:
        edges = [(own, complement(x)) for own, x in self.parts.edges]
        others = _ALL_BYTES - sum(own for own, _ in edges)
        return [*edges, (others, ANYTHING)] if others else edges


class _Repeat(Expression):
    __slots__ = ()

    def derive(self) -> Edges:
        item, least, most = self.parts
        rest = repeat(item, max(least - 1, 0), most and most - 1)
        return [(own, _then(x, rest)) for own, x in item.edges]


class _Capped(Expression):
    __slots__ = ()

    def derive(self) -> Edges:
        rest, limit, character, pending = self.parts
        ends = [(own, x) for own, x in rest.edges if x is EPSILON]
        return ends + [
            (own & other, _capped(x, limit, character, y))
            for own, x in rest.edges
            for other, y in (character if pending is EPSILON else pending).edges
            if own & other
        ]


NOTHING, EPSILON = Expression(False), Expression(True)
ANYTHING: Expression = _Complement(True, NOTHING)


def _merge(edges: Edges) -> Edges:
    """Edges that may overlap, as disjoint ones."""
    spend(len(edges))
    by_bytes = collections.defaultdict(list)
    for own, after in edges:
        by_bytes[own].append(after)
    parts: list[tuple[int, list[Expression]]] = []
    covered = 0
    for own, afters in by_bytes.items():
        if own & covered:
            spend(len(parts))
            shared = [(x & own, old + afters) for x, old in parts if x & own]
            parts = [(x & ~own, old) for x, old in parts if x & ~own] + shared
        if own & ~covered:
            parts.append((own & ~covered, afters))
        covered |= own
    return [(own, union(afters)) for own, afters in parts]


@memoized
def byte_in(values: int) -> Expression:
    return _Byte(False, values) if values else NOTHING


def literal(text: bytes) -> Expression:
    return sequence(*(byte_in(1 << byte) for byte in text))


def sequence(*parts: Expression) -> Expression:
    found = EPSILON
    for part in reversed(parts):
        found = _then(part, found)
    return found


def _then(first: Expression, tail: Expression) -> Expression:
    if first is NOTHING or tail is NOTHING:
        return NOTHING
    if first is EPSILON or tail is EPSILON:
        return tail if first is EPSILON else first
    if type(first) is not _Sequence:
        return _pair(first, tail)
    heads = []
    while type(first) is _Sequence:
        head, first = first.parts
        heads.append(head)
    spend(len(heads) // 4)
    for head in (first, *reversed(heads)):
        tail = _pair(head, tail)
    return tail


@memoized
def _pair(head: Expression, tail: Expression) -> Expression:
    if tail is ANYTHING and head.nullable:
        return ANYTHING
    spend(1)
    return _Sequence(head.nullable and tail.nullable, (head, tail), head.caps)


def union(options: Iterable[Expression]) -> Expression:
    parts: set[Expression] = set()
    for option in options:
        parts.update(option.parts if type(option) is _Union else (option,))
    parts.discard(NOTHING)
    if len(parts) < 2:
        return parts.pop() if parts else NOTHING
    spend(len(parts) // 2)
    return ANYTHING if ANYTHING in parts else _union(frozenset(parts))


@memoized
def _union(parts: frozenset[Expression]) -> Expression:
    caps = {x.caps for x in parts}
    merged = caps.pop() if len(caps) == 1 else frozenset().union(*caps)
    return _Union(any(x.nullable for x in parts), parts, merged)


def optional(*parts: Expression) -> Expression:
    return union([EPSILON, sequence(*parts)])


@memoized
def intersection(first: Expression, second: Expression) -> Expression:
    if first is NOTHING or second is ANYTHING or first is second:
        return first
    if second is NOTHING or first is ANYTHING:
        return second
    if first is EPSILON or second is EPSILON:
        return EPSILON if first.nullable and second.nullable else NOTHING
    return _Intersection(first.nullable and second.nullable, (first, second))


def all_of(parts: Iterable[Expression]) -> Expression:
    return functools.reduce(intersection, parts, ANYTHING)


@memoized
def complement(part: Expression) -> Expression:
    if type(part) is _Complement:
        return part.parts
    return ANYTHING if part is NOTHING else _Complement(not part.nullable, part)


def repeat(item: Expression, least: int = 0, most: int | None = None) -> Expression:
    if most is not None and most < least:
        return NOTHING
    if most == 0 or item is EPSILON or item is NOTHING:
        return NOTHING if item is NOTHING and least else EPSILON
    if least == most == 1:
        return item
    return _repeat(item, 0 if item.nullable else least, most)


@memoized
def _repeat(item: Expression, least: int, most: int | None) -> Expression:
    return _Repeat(least == 0, (item, least, most))


def capped(rest: Expression, limit: int, character: Expression) -> Expression:
    """The `rest` of a string, whose characters the automaton's counter limits.

    It ends with a byte that begins no `character`.
    """
    return _capped(rest, limit, character, EPSILON)


@memoized
def _capped(
    rest: Expression, limit: int, character: Expression, pending: Expression
) -> Expression:
    """`pending` is the rest of a character that has begun."""
    cap = limit if pending is EPSILON else -limit
    return _Capped(False, (rest, limit, character, pending), frozenset({cap}))
