"""Regular expressions over bytes, with intersection and complement.

The derivative of an expression by a byte is what is left to match after that byte. The
distinct derivatives of an expression are the states of its automaton. See Brzozowski
1964, "Derivatives of Regular Expressions", and Owens et al. 2009, "Regular-expression
derivatives re-examined".

Build expressions with this module's functions, inside one `workspace()`. They return
the same object for equal expressions, so `is` compares them.

A byte set is an integer in which bit `b` is set if the byte `b` is a member.
"""

import collections
import functools
from collections.abc import Iterable, Iterator

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.workspace import TooLarge, memoized, spend

# Pairs of a byte set and the derivative by any of its bytes.
Edges = list[tuple[int, "Expression"]]

_ALL_BYTES = 2**256 - 1
_UNCAPPED = frozenset({0})


class Expression:
    """A set of byte strings.

    Attributes:
        nullable: Whether the set contains the empty string.
        caps: The length limit of each `capped` string that the next byte may belong to,
            and 0 if it may belong to none. In the middle of a character that has
            several bytes, the limits are negated.
    """

    __slots__ = ("_edges", "caps", "nullable")

    def __init__(self, nullable: bool, caps: frozenset[int] = _UNCAPPED) -> None:
        self.nullable = nullable
        self.caps = caps
        self._edges: Edges | None = None

    @property
    def edges(self) -> Edges:
        """The derivatives other than `NOTHING`. They are computed at the first use."""
        if self._edges is None:
            self._edges = [edge for edge in self.derive() if edge[1] is not NOTHING]
            spend(len(self._edges) + 1)
        return self._edges

    @property
    def fast_forwards(self) -> bool:
        """Whether the next byte belongs to a part that asks for `fast_forward`."""
        return False

    def derive(self) -> Edges:
        """Computes the derivatives. Their byte sets must be disjoint."""
        return []

    def matches(self, text: bytes) -> bool:
        """Whether the set contains `text`."""
        state = self
        for byte in text:
            targets = (rest for byte_set, rest in state.edges if byte_set >> byte & 1)
            state = next(targets, NOTHING)
        return state.nullable

    def states(self) -> Iterator["Expression"]:
        """Yields this expression and its derivatives by any text, breadth first."""
        seen = {self}
        queue = [self]
        for state in queue:
            yield state
            for _, target in state.edges:
                if target not in seen:
                    seen.add(target)
                    queue.append(target)
            if len(queue) > size_limits.CONSTRAINT_STATES:
                raise TooLarge

    def is_empty(self) -> bool:
        """Whether no text matches. Unlike `is NOTHING`, this is exact."""
        return not any(state.nullable for state in self.states())


class _Byte(Expression):
    """Any one byte of a byte set."""

    __slots__ = ("byte_set",)

    def __init__(self, byte_set: int) -> None:
        super().__init__(False)
        self.byte_set = byte_set

    def derive(self) -> Edges:
        return [(self.byte_set, EPSILON)]


class _Sequence(Expression):
    """`head` followed by `tail`. Only `tail` can be another `_Sequence`."""

    __slots__ = ("head", "tail")

    def __init__(self, head: Expression, tail: Expression) -> None:
        super().__init__(head.nullable and tail.nullable, head.caps)
        self.head = head
        self.tail = tail

    @property
    def fast_forwards(self) -> bool:
        return self.head.fast_forwards

    def derive(self) -> Edges:
        head, tail = self.head, self.tail
        edges = [(byte_set, _concat(rest, tail)) for byte_set, rest in head.edges]
        if not head.nullable:
            return edges
        # While a part can be empty, the byte may also begin the part after it.
        while head.nullable and tail is not EPSILON:
            if type(tail) is _Sequence:
                head, tail = tail.head, tail.tail
            else:
                head, tail = tail, EPSILON
            edges += [(byte_set, _concat(rest, tail)) for byte_set, rest in head.edges]
        return _make_disjoint(edges)


class _Union(Expression):
    """The texts that any of `options` matches. None of them is another `_Union`."""

    __slots__ = ("options",)

    def __init__(self, options: frozenset[Expression]) -> None:
        cap_sets = {option.caps for option in options}
        caps = cap_sets.pop() if len(cap_sets) == 1 else frozenset().union(*cap_sets)
        super().__init__(any(option.nullable for option in options), caps)
        self.options = options

    @property
    def fast_forwards(self) -> bool:
        return all(option.fast_forwards for option in self.options)

    def derive(self) -> Edges:
        edges = [edge for option in self.options for edge in option.edges]
        return _make_disjoint(edges)


class _Intersection(Expression):
    """The texts that both `first` and `second` match."""

    __slots__ = ("first", "second")

    def __init__(self, first: Expression, second: Expression) -> None:
        super().__init__(first.nullable and second.nullable)
        self.first = first
        self.second = second

    def derive(self) -> Edges:
        return [
            (first_bytes & second_bytes, intersection(first_rest, second_rest))
            for first_bytes, first_rest in self.first.edges
            for second_bytes, second_rest in self.second.edges
            if first_bytes & second_bytes
        ]


class _Complement(Expression):
    """The texts that `excluded` does not match."""

    __slots__ = ("excluded",)

    def __init__(self, excluded: Expression) -> None:
        super().__init__(not excluded.nullable)
        self.excluded = excluded

    def derive(self) -> Edges:
        edges = [(byte_set, complement(rest)) for byte_set, rest in self.excluded.edges]
        other_bytes = _ALL_BYTES - sum(byte_set for byte_set, _ in edges)
        return [*edges, (other_bytes, ANYTHING)] if other_bytes else edges


class _Repeat(Expression):
    """`item`, from `least` to `most` times. If `most` is `None` there is no limit."""

    __slots__ = ("item", "least", "most")

    def __init__(self, item: Expression, least: int, most: int | None) -> None:
        super().__init__(least == 0)
        self.item = item
        self.least = least
        self.most = most

    def derive(self) -> Edges:
        later = repeat(self.item, max(self.least - 1, 0), reduced(self.most, 1))
        return [(byte_set, _concat(rest, later)) for byte_set, rest in self.item.edges]


class _Capped(Expression):
    """See `capped`. `pending` is the rest of a half-read character, or `EPSILON`."""

    __slots__ = ("body", "character", "limit", "pending")

    def __init__(
        self, body: Expression, limit: int, character: Expression, pending: Expression
    ) -> None:
        cap = limit if pending is EPSILON else -limit
        super().__init__(False, frozenset({cap}))
        self.body = body
        self.limit = limit
        self.character = character
        self.pending = pending

    def derive(self) -> Edges:
        closing_edges = [edge for edge in self.body.edges if edge[1] is EPSILON]
        current = self.character if self.pending is EPSILON else self.pending
        return closing_edges + [
            (byte_set & next_bytes, _capped(rest, self.limit, self.character, pending))
            for byte_set, rest in self.body.edges
            for next_bytes, pending in current.edges
            if byte_set & next_bytes
        ]


NOTHING = Expression(nullable=False)  # Matches no text.
EPSILON = Expression(nullable=True)  # Matches only the empty text.
ANYTHING: Expression = _Complement(NOTHING)  # Matches every text.
ANY_BYTE: Expression = _Byte(_ALL_BYTES)


def _make_disjoint(edges: Edges) -> Edges:
    """Splits edges whose byte sets overlap. A shared byte leads to a union."""
    spend(len(edges))
    targets_by_bytes = collections.defaultdict(list)
    for byte_set, target in edges:
        targets_by_bytes[byte_set].append(target)
    groups: list[tuple[int, list[Expression]]] = []  # Disjoint sets, and their targets.
    covered = 0
    for new_bytes, new_targets in targets_by_bytes.items():
        if new_bytes & covered:
            spend(len(groups))
            inside = [
                (byte_set & new_bytes, targets + new_targets)
                for byte_set, targets in groups
                if byte_set & new_bytes
            ]
            outside = [
                (byte_set & ~new_bytes, targets)
                for byte_set, targets in groups
                if byte_set & ~new_bytes
            ]
            groups = outside + inside
        if new_bytes & ~covered:
            groups.append((new_bytes & ~covered, new_targets))
        covered |= new_bytes
    return [(byte_set, union(targets)) for byte_set, targets in groups]


@memoized
def byte_in(byte_set: int) -> Expression:
    """Matches any one byte of `byte_set`."""
    return _Byte(byte_set) if byte_set else NOTHING


def literal(text: bytes) -> Expression:
    """Matches exactly `text`."""
    return sequence(*(byte_in(1 << byte) for byte in text))


def sequence(*parts: Expression) -> Expression:
    """Matches each of `parts`, one after another."""
    result = EPSILON
    for part in reversed(parts):
        result = _concat(part, result)
    return result


def _concat(first: Expression, tail: Expression) -> Expression:
    """`first` followed by `tail`, nested to the right so that equal ones are shared."""
    if first is NOTHING or tail is NOTHING:
        return NOTHING
    if first is EPSILON or tail is EPSILON:
        return tail if first is EPSILON else first
    if type(first) is not _Sequence:
        return _pair(first, tail)
    heads = []
    while type(first) is _Sequence:
        heads.append(first.head)
        first = first.tail
    spend(len(heads) // 4)
    for head in (first, *reversed(heads)):
        tail = _pair(head, tail)
    return tail


@memoized
def _pair(head: Expression, tail: Expression) -> Expression:
    if tail is ANYTHING and head.nullable:
        return ANYTHING
    spend(1)
    return _Sequence(head, tail)


def union(options: Iterable[Expression]) -> Expression:
    """Matches what any of `options` matches."""
    distinct: set[Expression] = set()
    for option in options:
        distinct.update(option.options if type(option) is _Union else (option,))
    distinct.discard(NOTHING)
    if len(distinct) < 2:
        return distinct.pop() if distinct else NOTHING
    spend(len(distinct) // 2)
    return ANYTHING if ANYTHING in distinct else _union(frozenset(distinct))


def optional(*parts: Expression) -> Expression:
    """Matches the sequence of `parts`, or the empty text."""
    return union([EPSILON, sequence(*parts)])


@memoized
def intersection(first: Expression, second: Expression) -> Expression:
    """Matches what both `first` and `second` match."""
    if first is NOTHING or second is ANYTHING or first is second:
        return first
    if second is NOTHING or first is ANYTHING:
        return second
    if first is EPSILON or second is EPSILON:
        return EPSILON if first.nullable and second.nullable else NOTHING
    return _Intersection(first, second)


def all_of(parts: Iterable[Expression]) -> Expression:
    """Matches what all of `parts` match."""
    return functools.reduce(intersection, parts, ANYTHING)


@memoized
def complement(excluded: Expression) -> Expression:
    """Matches every byte string that `excluded` does not match."""
    if type(excluded) is _Complement:
        return excluded.excluded
    return ANYTHING if excluded is NOTHING else _Complement(excluded)


def repeat(item: Expression, least: int = 0, most: int | None = None) -> Expression:
    """Matches `item` from `least` to `most` times. `None` sets no upper limit."""
    if most is not None and most < least:
        return NOTHING
    if item is NOTHING and least:
        return NOTHING
    if most == 0 or item is EPSILON or item is NOTHING:
        return EPSILON
    if least == most == 1:
        return item
    return _repeat(item, 0 if item.nullable else least, most)


def reduced(most: int | None, count: int) -> int | None:
    """What is left of the upper limit `most` after `count` items. `None` stays."""
    return None if most is None else most - count


def capped(body: Expression, limit: int, character: Expression) -> Expression:
    """Marks a string as one whose length the automaton's counter limits.

    Args:
        body: The string's content and its closing byte. No character may begin with
            that byte.
        limit: The most characters that the content may have.
        character: Matches any one character, so that they can be counted.
    """
    return _capped(body, limit, character, EPSILON)


# Constructors that return the same object for the same arguments.
_union = memoized(_Union)
_repeat = memoized(_Repeat)
_capped = memoized(_Capped)
