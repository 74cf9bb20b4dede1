"""Sets of characters, and the bytes that encode them in UTF-8 and in a JSON string.

A character set is an integer in which bit `c` is set if the code point `c` is a member.
"""

import collections
from collections.abc import Callable, Iterable
from functools import partial

from keras_samplers.constraints.expressions import (
    NOTHING,
    Expression,
    byte_in,
    literal,
    sequence,
    union,
)
from keras_samplers.constraints.workspace import memoized, spend

# Takes a set of values as bits, and returns an expression for the bytes of any of them.
Encoder = Callable[[int], Expression]


def span(first: int, last: int) -> int:
    """The set of the values from `first` to `last`, both included."""
    return (2 << last) - (1 << first)


def set_of(characters: Iterable[str]) -> int:
    """The set of these characters."""
    return sum(1 << ord(character) for character in set(characters))


ASCII = span(0, 0x7F)
ALL_CHARACTERS = span(0, 0xD7FF) | span(0xE000, 0x10FFFF)  # Without the surrogates.
_PRINTABLE_ASCII = span(0x20, 0x7E)
_BASIC_PLANE = span(0, 0xFFFF)
_MUST_ESCAPE = span(0, 0x1F) | set_of('"\\')
# For each character that has a short escape in JSON, the letter after the backslash.
_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
# For 1, 2 and 3 continuation bytes: the characters, and the first byte's fixed bits.
_UTF8_RANGES = {
    1: (span(0x80, 0x7FF), 0xC0),
    2: (span(0x800, 0xFFFF), 0xE0),
    3: (ALL_CHARACTERS & ~_BASIC_PLANE, 0xF0),
}


def _by_quotient(
    values: int, divisor: int, encode_quotients: Encoder, encode_remainders: Encoder
) -> Expression:
    """Encodes each of `values` as its quotient by `divisor`, and then its remainder.

    Quotients that have the same set of remainders share a branch. `divisor` must be a
    multiple of 8.
    """
    bitmap = values.to_bytes((values.bit_length() + 7) // 8, "little")
    block_size = divisor // 8  # The bytes of `bitmap` for one quotient.
    spend(len(bitmap) // block_size // 8)
    leading_zeros = len(bitmap) - len(bitmap.lstrip(b"\0"))
    quotients_by_block: dict[bytes, int] = collections.defaultdict(int)
    for quotient in range(leading_zeros // block_size, len(bitmap)):
        block = bitmap[quotient * block_size : (quotient + 1) * block_size]
        if not block:
            break
        quotients_by_block[block] |= 1 << quotient
    return union(
        sequence(
            encode_quotients(quotients),
            encode_remainders(int.from_bytes(block, "little")),
        )
        for block, quotients in quotients_by_block.items()
        if any(block)
    )


@memoized
def _utf8_bytes(fixed_bits: int, continuations: int, values: int) -> Expression:
    """A byte with `fixed_bits`, then `continuations` bytes that hold 6 bits each."""
    if not continuations or not values:
        return byte_in(values << fixed_bits)
    first_byte = partial(_utf8_bytes, fixed_bits, 0)
    later_bytes = partial(_utf8_bytes, 0x80, continuations - 1)
    return _by_quotient(values, 64**continuations, first_byte, later_bytes)


@memoized
def utf8(characters: int) -> Expression:
    """Matches any one of `characters`, in UTF-8."""
    multibyte = (
        _utf8_bytes(fixed_bits, continuations, characters & ALL_CHARACTERS & members)
        for continuations, (members, fixed_bits) in _UTF8_RANGES.items()
    )
    return union([byte_in(characters & ASCII), *multibyte])


@memoized
def _hexadecimal(num_digits: int, values: int) -> Expression:
    """Matches any of `values` as `num_digits` hexadecimal digits, in either case."""
    if num_digits > 1:
        first_digit = partial(_hexadecimal, 1)
        later_digits = partial(_hexadecimal, num_digits - 1)
        return _by_quotient(values, 16 ** (num_digits - 1), first_digit, later_digits)
    digits = (f"{digit:x}{digit:X}" for digit in range(16) if values >> digit & 1)
    return byte_in(set_of("".join(digits)))


def _unicode_escape(offset: int, values: int) -> Expression:
    r"""Matches `\uXXXX`, where the number is `offset` plus any of `values`."""
    return sequence(literal(b"\\u"), _hexadecimal(4, values << offset))


def _in_json(characters: int, may_escape: int) -> Expression:
    """Matches any one of `characters`. Only those in `may_escape` may be escaped."""
    escaped = characters & may_escape
    escape_letters = (
        letter
        for character, letter in _SHORT_ESCAPES.items()
        if escaped >> ord(character) & 1
    )
    high_surrogate = partial(_unicode_escape, 0xD800)
    low_surrogate = partial(_unicode_escape, 0xDC00)
    return union(
        [
            utf8(characters & ~_MUST_ESCAPE),
            sequence(literal(b"\\"), byte_in(set_of(escape_letters))),
            _unicode_escape(0, escaped & _BASIC_PLANE) if escaped else NOTHING,
            _by_quotient(escaped >> 0x10000, 1024, high_surrogate, low_surrogate),
        ]
    )


@memoized
def in_json(characters: int) -> Expression:
    """Matches any one of `characters` inside a JSON string.

    It allows every form that an encoder may write, except for needless escapes of
    printable ASCII.
    """
    return _in_json(characters, ALL_CHARACTERS & ~_PRINTABLE_ASCII | _MUST_ESCAPE)


@memoized
def any_in_json() -> Expression:
    """Matches any one character inside a JSON string, needless escapes included."""
    return _in_json(ALL_CHARACTERS, ALL_CHARACTERS)


@memoized
def text_in_json(text: str) -> Expression:
    """Matches `text` as the content of a JSON string, without the quotes."""
    return sequence(*map(_character_in_json, text))


@memoized
def _character_in_json(character: str) -> Expression:
    return in_json(1 << ord(character))
