"""Reads regex syntax, with Python's own parser, into expressions."""

import functools
import operator
import re
import warnings
from collections.abc import Sequence
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from keras_samplers import _limits
from keras_samplers.constraints.characters import (
    ASCII,
    EVERY,
    Spelling,
    in_json,
    set_of,
    span,
    utf8,
)
from keras_samplers.constraints.expressions import (
    ANYTHING,
    EPSILON,
    NOTHING,
    Expression,
    memoized,
    optional,
    repeat,
    sequence,
    spend,
    union,
)

_REFUSED = {
    "ASSERT": "look-around",
    "ASSERT_NOT": "look-around",
    "FAILURE": "look-around",
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a back-reference",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
}


class Dialect(NamedTuple):
    r"""What `\d`, `\w` and `\s` stand for, and what `.` leaves out."""

    digit: int
    word: int
    space: int
    line_ends: int


_DIGIT = span(ord("0"), ord("9"))
_WORD = _DIGIT | span(ord("a"), ord("z")) | span(ord("A"), ord("Z")) | set_of("_")
_PLAIN = Dialect(_DIGIT, _WORD, set_of(" \t\n\r\f\v"), set_of("\n"))


@functools.cache
def _validators() -> list[Dialect]:
    r"""JSON Schema names ECMAScript's dialect, but many validators use Python's.

    Python's `\w` lies between those of the last two, which are far smaller automata.
    """
    everything = "".join(map(chr, range(0x20000)))
    digit, space = (set_of(re.findall(x, everything)) for x in (r"\d", r"\s"))
    ecma_space = space & ~set_of("\x1c\x1d\x1e\x1f\x85") | set_of("\ufeff")
    return [
        Dialect(_DIGIT, _WORD, ecma_space, set_of("\n\r\u2028\u2029")),
        Dialect(digit, _WORD, space, _PLAIN.line_ends),
        Dialect(digit, _WORD | EVERY & ~ASCII, space, _PLAIN.line_ends),
    ]


class _Forms(NamedTuple):
    """What a piece of a pattern matches, by which ends of the text it touches."""

    inside: Expression
    at_start: Expression
    at_end: Expression
    whole: Expression

    @classmethod
    def anywhere(cls, expression: Expression) -> "_Forms":
        return cls(expression, expression, expression, expression)

    @property
    def anchored(self) -> bool:
        return len(set(self)) > 1

    def then(self, other: "_Forms") -> "_Forms":
        if not (self.anchored or other.anchored):
            return _Forms.anywhere(sequence(self.inside, other.inside))

        def joined(form: int) -> Expression:
            # A piece that matches nothing hands its end of the text to its neighbour.
            first, second = self[form & 1], other[form & 2]
            options = [sequence(first, second)]
            options += [other[form]] * (first.nullable and other[form] is not second)
            options += [self[form]] * (second.nullable and self[form] is not first)
            options += [EPSILON] * (self[form].nullable and other[form].nullable)
            return union(options)

        return _Forms(*map(joined, range(4)))


def _either(options: Sequence[_Forms]) -> _Forms:
    return _Forms(*map(union, zip(*options, strict=True)))


class _Reader(NamedTuple):
    """A class of characters is what all `dialects` agree on, or if `lenient` any."""

    spelling: Spelling
    dialects: Sequence[Dialect]
    lenient: bool = False

    def read(self, pattern: str, ambiguities: Any) -> _Forms:
        if len(pattern) > _limits.PATTERN:
            raise ValueError(f"it has more than {_limits.PATTERN:,} characters")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter(ambiguities)
                parsed = _parser.parse(pattern)
            return self._sequence(parsed, parsed.state.flags)
        except (re.error, OverflowError, Warning) as error:
            raise ValueError(str(error)) from None
        except RecursionError:
            raise ValueError("its groups are nested too deeply") from None

    def _sequence(self, items: Any, flags: int) -> _Forms:
        found = _Forms.anywhere(EPSILON)
        for kind, value in reversed(items.data):
            found = self._item(kind.name, value, flags).then(found)
        return found

    def _item(self, kind: str, value: Any, flags: int) -> _Forms:
        if kind in _REFUSED:
            raise ValueError(f"it has {_REFUSED[kind]}, which is not supported")
        if kind == "BRANCH":
            return _either([self._sequence(x, flags) for x in value[1]])
        if kind == "SUBPATTERN":
            return self._sequence(value[3], (flags | value[1]) & ~value[2])
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            most = None if value[1] is _parser.MAXREPEAT else value[1]
            return _repeated(self._sequence(value[2], flags), value[0], most)
        if kind == "AT":
            return _anchor(value.name, flags)
        sets = (_characters(kind, value, flags, x) for x in self.dialects)
        merged = functools.reduce(operator.or_ if self.lenient else operator.and_, sets)
        spend(merged.bit_length() >> 12)
        return _Forms.anywhere(self.spelling(merged))


def _anchor(name: str, flags: int) -> _Forms:
    if "BOUNDARY" in name:
        raise ValueError("it has a word boundary, a look-around that is not supported")
    if flags & re.MULTILINE and "STRING" not in name:
        raise ValueError("it has a line anchor, a look-around that is not supported")
    if "BEGINNING" in name:
        return _Forms(NOTHING, EPSILON, NOTHING, EPSILON)
    return _Forms(NOTHING, NOTHING, EPSILON, EPSILON)


def _repeated(item: _Forms, least: int, most: int | None) -> _Forms:
    if not item.anchored or most == 0:
        return _Forms.anywhere(repeat(item.inside, least, most))
    if least > 2:  # Empty turns at an end of the text would count.
        return item.then(_repeated(item, least - 1, most and most - 1))
    options = [_Forms.anywhere(EPSILON), item][least:]
    if most != 1:
        middle = _Forms.anywhere(repeat(item.inside, 0, most and most - 2))
        options.append(item.then(middle.then(item)))
    return _either(options)


def _characters(kind: str, value: Any, flags: int, dialect: Dialect) -> int:
    match kind:
        case "ANY":
            return EVERY if flags & re.DOTALL else EVERY & ~dialect.line_ends
        case "LITERAL" | "RANGE":
            first, last = value if kind == "RANGE" else (value, value)
            cases = _other_cases(first, last) if flags & re.IGNORECASE else 0
            return span(first, last) | cases
        case "NOT_LITERAL":
            return EVERY & ~_characters("LITERAL", value, flags, dialect)
        case "CATEGORY":
            own = getattr(dialect, value.name.rpartition("_")[2].lower())
            return EVERY & ~own if "NOT" in value.name else own
    negated = value[0][0].name == "NEGATE"
    sets = (_characters(x.name, own, flags, dialect) for x, own in value[negated:])
    listed = functools.reduce(operator.or_, sets)
    return EVERY & ~listed if negated else listed


@memoized
def _other_cases(first: int, last: int) -> int:
    letters = [chr(x) for x in range(first, min(last + 1, 0x20000))]
    spend(len(letters) // 4)
    pairs = ((x, case) for x in letters for case in (x.lower(), x.upper()))
    return set_of(
        case
        for x, case in pairs
        if len(case) == 1 and case != x and case.isascii() == x.isascii()
    )


@memoized
def full_match(pattern: str) -> Expression:
    """The UTF-8 texts that `pattern` matches from end to end."""
    # Python warns of the sets that Rust reads in another way, such as `[[:alpha:]]`.
    return _Reader(utf8, [_PLAIN]).read(pattern, "error").whole


@memoized
def search_in_json(pattern: str, certain: bool) -> Expression:
    """The strings in which every validator finds `pattern`, or if not `certain` any.

    It is to be intersected with well-formed strings, without their quotes.
    """
    reader = _Reader(in_json, _validators(), lenient=not certain)
    forms, before = reader.read(pattern, "ignore"), repeat(in_json(EVERY))
    # Python's `$` also matches before a last line break.
    end = EPSILON if certain else optional(in_json(set_of("\n")))
    options = [sequence(before, forms.inside, ANYTHING)]
    if forms.anchored:
        options += [
            sequence(forms.at_start, ANYTHING),
            sequence(before, forms.at_end, end),
            sequence(forms.whole, end),
        ]
    return union(options)
