"""Translates a regex into an `Expression`, using Python's own regex parser."""

import functools
import operator
import re
import warnings
from collections.abc import Sequence
from re import _parser  # type: ignore[attr-defined]
from typing import Any, Literal, NamedTuple

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.characters import (
    ALL_CHARACTERS,
    ASCII,
    Encoder,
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
    optional,
    reduced,
    repeat,
    sequence,
    union,
)
from keras_samplers.constraints.workspace import memoized, spend

# The parser's opcodes that no automaton can enforce, and how an error names them.
_UNSUPPORTED = {
    "ASSERT": "look-around",
    "ASSERT_NOT": "look-around",
    "FAILURE": "look-around",
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a back-reference",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
}
# No character from this code point on is a digit or a space, or has another case.
_END_OF_CASED_PLANES = 0x20000


class _Dialect(NamedTuple):
    r"""The character sets of `\d`, `\w` and `\s`, and the set that `.` leaves out."""

    digit: int
    word: int
    space: int
    line_ends: int


_DIGIT = span(ord("0"), ord("9"))
_WORD = _DIGIT | span(ord("a"), ord("z")) | span(ord("A"), ord("Z")) | set_of("_")
_NEWLINE = set_of("\n")
_ASCII_DIALECT = _Dialect(_DIGIT, _WORD, set_of(" \t\n\r\f\v"), _NEWLINE)


@functools.cache
def _validator_dialects() -> list[_Dialect]:
    r"""The dialects in which a JSON Schema validator may read a `pattern`.

    The standard names ECMAScript's, but many validators use Python's. Python's `\w`
    would need a large automaton, so two dialects stand in for it: one in which `\w` is
    a subset of Python's, and one in which it is a superset.
    """
    characters = "".join(map(chr, range(_END_OF_CASED_PLANES)))
    digit = set_of(re.findall(r"\d", characters))
    space = set_of(re.findall(r"\s", characters))
    ecma_space = space & ~set_of("\x1c\x1d\x1e\x1f\x85") | set_of("\ufeff")
    return [
        _Dialect(_DIGIT, _WORD, ecma_space, set_of("\n\r\u2028\u2029")),
        _Dialect(digit, _WORD, space, _NEWLINE),
        _Dialect(digit, _WORD | ALL_CHARACTERS & ~ASCII, space, _NEWLINE),
    ]


# The bits of an index into `_Piece`.
_TOUCHES_START = 1
_TOUCHES_END = 2


class _Piece(NamedTuple):
    """What a piece of a pattern matches, depending on where in the text it lies.

    The four expressions differ only if the piece has an anchor, such as `^` or `$`.
    """

    inside: Expression  # It touches neither end of the text.
    at_start: Expression
    at_end: Expression
    whole: Expression  # It touches both ends.

    @classmethod
    def unanchored(cls, expression: Expression) -> "_Piece":
        return cls(expression, expression, expression, expression)

    @property
    def is_anchored(self) -> bool:
        return len(set(self)) > 1

    def then(self, other: "_Piece") -> "_Piece":
        """This piece followed by `other`."""
        if not (self.is_anchored or other.is_anchored):
            return _Piece.unanchored(sequence(self.inside, other.inside))

        def joined(position: int) -> Expression:
            first = self[position & _TOUCHES_START]
            second = other[position & _TOUCHES_END]
            options = [sequence(first, second)]
            # Where one piece is empty, its neighbour touches that end of the text.
            if first.nullable and other[position] is not second:
                options.append(other[position])
            if second.nullable and self[position] is not first:
                options.append(self[position])
            if self[position].nullable and other[position].nullable:
                options.append(EPSILON)
            return union(options)

        return _Piece(*map(joined, range(4)))


def _any_piece(options: Sequence[_Piece]) -> _Piece:
    return _Piece(*map(union, zip(*options, strict=True)))


class _Translator(NamedTuple):
    """Translates the parser's tree, whose nodes are pairs of an opcode and a value.

    Attributes:
        encode: Turns a character set into an expression over bytes.
        dialects: A character class holds the characters that all of these put in it.
        lenient: If true, it holds those that any of `dialects` puts in it.
    """

    encode: Encoder
    dialects: Sequence[_Dialect]
    lenient: bool = False

    def translate(self, pattern: str, on_warning: Literal["error", "ignore"]) -> _Piece:
        """Parses a regex with Python's parser, and converts it to a `_Piece`.

        `on_warning` says whether a warning of that parser is an error or is ignored.

        Raises:
            ValueError: With a reason that can continue a sentence about the pattern.
        """
        limit = size_limits.PATTERN_CHARACTERS
        if len(pattern) > limit:
            raise ValueError(f"it has more than {limit:,} characters")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter(on_warning)
                parsed = _parser.parse(pattern)
            return self._sequence(parsed, parsed.state.flags)
        except (re.error, OverflowError, Warning) as error:
            raise ValueError(str(error)) from None
        except RecursionError:
            raise ValueError("its groups are nested too deeply") from None

    def _sequence(self, nodes: _parser.SubPattern, flags: int) -> _Piece:
        piece = _Piece.unanchored(EPSILON)
        for opcode, value in reversed(nodes.data):
            piece = self._node(opcode.name, value, flags).then(piece)
        return piece

    def _node(self, opcode: str, value: Any, flags: int) -> _Piece:
        if opcode in _UNSUPPORTED:
            raise ValueError(f"it has {_UNSUPPORTED[opcode]}, which is not supported")
        if opcode == "BRANCH":
            _, branches = value
            return _any_piece([self._sequence(branch, flags) for branch in branches])
        if opcode == "SUBPATTERN":
            _, added_flags, removed_flags, body = value
            return self._sequence(body, (flags | added_flags) & ~removed_flags)
        if opcode in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, body = value
            most = None if most is _parser.MAXREPEAT else most
            return _repeated(self._sequence(body, flags), least, most)
        if opcode == "AT":
            return _anchor(value.name, flags)
        sets = (_characters(opcode, value, flags, dialect) for dialect in self.dialects)
        combine = operator.or_ if self.lenient else operator.and_
        characters = functools.reduce(combine, sets)
        spend(characters.bit_length() >> 12)
        return _Piece.unanchored(self.encode(characters))


def _anchor(name: str, flags: int) -> _Piece:
    if "BOUNDARY" in name:
        raise ValueError("it has a word boundary, a look-around that is not supported")
    if flags & re.MULTILINE and "STRING" not in name:
        raise ValueError("it has a line anchor, a look-around that is not supported")
    if "BEGINNING" in name:
        return _Piece(inside=NOTHING, at_start=EPSILON, at_end=NOTHING, whole=EPSILON)
    return _Piece(inside=NOTHING, at_start=NOTHING, at_end=EPSILON, whole=EPSILON)


def _repeated(item: _Piece, least: int, most: int | None) -> _Piece:
    """`item`, from `least` to `most` times."""
    if not item.is_anchored or most == 0:
        return _Piece.unanchored(repeat(item.inside, least, most))
    if least > 2:
        # Several empty repetitions can touch an end of the text, and each one counts.
        return item.then(_repeated(item, least - 1, reduced(most, 1)))
    zero_or_one = [_Piece.unanchored(EPSILON), item]
    options = zero_or_one[least:]
    if most != 1:
        middle = _Piece.unanchored(repeat(item.inside, 0, reduced(most, 2)))
        options.append(item.then(middle.then(item)))
    return _any_piece(options)


def _characters(opcode: str, value: Any, flags: int, dialect: _Dialect) -> int:
    """The character set of a node that matches one character."""
    match opcode:
        case "ANY":
            left_out = 0 if flags & re.DOTALL else dialect.line_ends
            return ALL_CHARACTERS & ~left_out
        case "LITERAL" | "RANGE":
            first, last = value if opcode == "RANGE" else (value, value)
            other_cases = _other_cases(first, last) if flags & re.IGNORECASE else 0
            return span(first, last) | other_cases
        case "NOT_LITERAL":
            return ALL_CHARACTERS & ~_characters("LITERAL", value, flags, dialect)
        case "CATEGORY":  # Such as `CATEGORY_DIGIT` or `CATEGORY_NOT_WORD`.
            category = getattr(dialect, value.name.rpartition("_")[2].lower())
            return ALL_CHARACTERS & ~category if "NOT" in value.name else category
    # What remains is a class in brackets, whose value is a list of nodes.
    negated = value[0][0].name == "NEGATE"
    characters = 0
    for item_opcode, item_value in value[1:] if negated else value:
        characters |= _characters(item_opcode.name, item_value, flags, dialect)
    return ALL_CHARACTERS & ~characters if negated else characters


@memoized
def _other_cases(first: int, last: int) -> int:
    """The set of the other-case forms of the code points from `first` to `last`.

    ASCII letters are never paired with letters outside ASCII, such as the Kelvin sign.
    """
    letters = [chr(code) for code in range(first, min(last + 1, _END_OF_CASED_PLANES))]
    spend(len(letters) // 4)
    return set_of(
        other
        for letter in letters
        for other in (letter.lower(), letter.upper())
        if len(other) == 1 and other != letter and other.isascii() == letter.isascii()
    )


@memoized
def full_match(pattern: str) -> Expression:
    """Matches the UTF-8 texts that `pattern` matches from start to end."""
    # Python warns of classes that Rust reads in another way, such as `[[:alpha:]]`.
    return _Translator(utf8, [_ASCII_DIALECT]).translate(pattern, "error").whole


@memoized
def search_in_json(pattern: str, *, by_all_validators: bool) -> Expression:
    """Matches the contents of the JSON strings in which a search finds `pattern`.

    It also matches malformed contents, so intersect it with the well-formed ones.

    Args:
        pattern: A schema's regex.
        by_all_validators: Whether every validator must find the pattern. If false, one
            is enough.
    """
    translator = _Translator(in_json, _validator_dialects(), not by_all_validators)
    piece = translator.translate(pattern, "ignore")
    prefix = repeat(in_json(ALL_CHARACTERS))
    # Python's `$` also matches before a final line break.
    end = EPSILON if by_all_validators else optional(in_json(_NEWLINE))
    options = [sequence(prefix, piece.inside, ANYTHING)]
    if piece.is_anchored:
        options += [
            sequence(piece.at_start, ANYTHING),
            sequence(prefix, piece.at_end, end),
            sequence(piece.whole, end),
        ]
    return union(options)
