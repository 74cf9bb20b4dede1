"""Sets of characters, and the bytes that spell them in UTF-8 and in a JSON string.

A set is an integer with a bit for each code point.
"""

import collections
from collections.abc import Callable, Iterable
from functools import partial

from keras_samplers.constraints.expressions import (
    NOTHING,
    Expression,
    byte_in,
    literal,
    memoized,
    sequence,
    spend,
    union,
)

Spelling = Callable[[int], Expression]


def span(first: int, last: int) -> int:
    return (2 << last) - (1 << first)


def set_of(characters: Iterable[str]) -> int:
    return sum(1 << ord(x) for x in set(characters))


ASCII = span(0, 0x7F)
EVERY = span(0, 0xD7FF) | span(0xE000, 0x10FFFF)  # Surrogates are no characters.
_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
_MUST_ESCAPE = span(0, 0x1F) | set_of('"\\')
_BASIC, _PRINTABLE = span(0, 0xFFFF), span(0x20, 0x7E)
# The code points that take 2, 3 and 4 bytes, and the first byte's fixed bits.
_UTF8 = (span(0x80, 0x7FF), 0xC0), (span(0x800, 0xFFFF), 0xE0), (EVERY & ~_BASIC, 0xF0)


def _by_quotient(values: int, unit: int, high: Spelling, low: Spelling) -> Expression:
    """Spells each value as its quotient by `unit`, and then its remainder."""
    data, size = values.to_bytes(-(-values.bit_length() // 8), "little"), unit // 8
    quotients: dict[bytes, int] = collections.defaultdict(int)
    spend(len(data) // size // 8)
    for quotient in range((len(data) - len(data.lstrip(b"\0"))) // size, len(data)):
        if not (remainders := data[quotient * size : (quotient + 1) * size]):
            break
        quotients[remainders] |= 1 << quotient
    return union(
        sequence(high(own), low(int.from_bytes(remainders, "little")))
        for remainders, own in quotients.items()
        if any(remainders)
    )


@memoized
def _six_bit_groups(lead: int, following: int, values: int) -> Expression:
    if not following or not values:
        return byte_in(values << lead)
    rest = partial(_six_bit_groups, 0x80, following - 1)
    return _by_quotient(values, 64**following, lambda x: byte_in(x << lead), rest)


@memoized
def utf8(characters: int) -> Expression:
    longer = (
        _six_bit_groups(lead, i + 1, characters & EVERY & own)
        for i, (own, lead) in enumerate(_UTF8)
    )
    return union([byte_in(characters & ASCII), *longer])


@memoized
def _hexadecimal(digits: int, values: int) -> Expression:
    if digits > 1:
        first, rest = partial(_hexadecimal, 1), partial(_hexadecimal, digits - 1)
        return _by_quotient(values, 16 ** (digits - 1), first, rest)
    letters = "".join(f"{x:x}{x:X}" for x in range(16) if values >> x & 1)
    return byte_in(set_of(letters))


def _code_unit(offset: int, values: int) -> Expression:
    return sequence(literal(b"\\u"), _hexadecimal(4, values << offset))


def _in_json(characters: int, may_escape: int) -> Expression:
    escaped = characters & may_escape
    letters = (x for own, x in _ESCAPES.items() if escaped >> ord(own) & 1)
    surrogates = partial(_code_unit, 0xD800), partial(_code_unit, 0xDC00)
    return union(
        [
            utf8(characters & ~_MUST_ESCAPE),
            sequence(literal(b"\\"), byte_in(set_of(letters))),
            _code_unit(0, escaped & _BASIC) if escaped else NOTHING,
            _by_quotient(escaped >> 16 * 4096, 1024, *surrogates),
        ]
    )


@memoized
def in_json(characters: int) -> Expression:
    """As any encoder may write them, short of escaping printable ASCII needlessly."""
    return _in_json(characters, EVERY & ~_PRINTABLE | _MUST_ESCAPE)


@memoized
def any_in_json() -> Expression:
    """Any one character, in every spelling."""
    return _in_json(EVERY, EVERY)


@memoized
def text_in_json(text: str) -> Expression:
    """Without its quotes."""
    return sequence(*(_letter_in_json(letter) for letter in text))


@memoized
def _letter_in_json(letter: str) -> Expression:
    return in_json(1 << ord(letter))
