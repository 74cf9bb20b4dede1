"""The JSON numbers that meet some rules, also once a parser has rounded them."""

import math
from decimal import Decimal
from fractions import Fraction

from keras_samplers.constraints.characters import span
from keras_samplers.constraints.expressions import (
    ANYTHING,
    NOTHING,
    Edges,
    Expression,
    all_of,
    byte_in,
    complement,
    intersection,
    literal,
    memoized,
    repeat,
    sequence,
    union,
)
from keras_samplers.constraints.patterns import full_match
from keras_samplers.constraints.schema.alternatives import listed_values
from keras_samplers.constraints.schema.rules import NUMBERS, Rules, values

Bound = Fraction | None

_INTEGER = r"(0|[1-9]\d*)"
_DECIMAL = rf"{_INTEGER}(\.\d+)?"
_SHORT = r"-?[\d.]{1,15}"  # No two such numbers round to the same float.
_PLACES = 30  # Of a bound on a number without an exponent.
_EXPONENT = 307  # Within which a float neither overflows nor loses digits.


def number(rules: Rules, types: frozenset[str]) -> Expression:
    """`types` are among `NUMBERS`. An integer has no decimal point."""
    if (listed := listed_values(rules)) is not None:
        own = (x.value for x in listed if x.type in types and _meets(x.value, rules))
        return union(literal(x) for value in own for x in _spellings(value, rules))
    low, high = _bound(rules, 1, False), _bound(rules, -1, False)
    integers = _signed(_INTEGER, low, high)
    conditions = [_multiples(x) for x in values(rules, "multipleOf")]
    conditions += [complement(_multiples(x)) for x in values(rules, "notMultipleOf")]
    if "integer" not in types:
        conditions.append(complement(_multiples(1)))
    for scalar in frozenset().union(*values(rules, "notEnum")):
        if scalar.type in NUMBERS:
            value = Fraction(repr(scalar.value))
            same = _signed(_DECIMAL, value, value)
            conditions.append(complement(same))
    forms = [integers]
    if "fraction" in types:
        low, high = _bound(rules, 1, True), _bound(rules, -1, True)
        forms.append(_signed(rf"{_INTEGER}\.\d+", low, high))
        forms += [] if conditions else [_scientific(low, high)]
    found = all_of(
        [union(forms), *conditions, *[full_match(_SHORT)] * bool(conditions)]
    )
    return NOTHING if found.is_empty() else found


def _meets(value: float, rules: Rules) -> bool:
    tests = {
        "minimum": lambda x: value >= x,
        "maximum": lambda x: value <= x,
        "exclusiveMinimum": lambda x: value > x,
        "exclusiveMaximum": lambda x: value < x,
        "multipleOf": lambda x: value % x == 0,
        "notMultipleOf": lambda x: value % x != 0,
    }
    return all(tests[x.kind](x.value) for x in rules if x.kind in tests)


def _spellings(value: float, rules: Rules) -> set[bytes]:
    same = [int(value)] if value % 1 == 0 else []
    if all("fraction" in types for types in values(rules, "type")) or not same:
        same += [x for x in (float(value),) if x == value]  # type: ignore[misc]
    return {repr(x).encode() for x in same}


def _bound(rules: Rules, side: int, for_floats: bool) -> Bound:
    """The inclusive lower bound, or if `side` is -1 the upper one."""
    name = "Minimum" if side == 1 else "Maximum"
    found = []
    for rule in rules:
        if rule.kind in (name.lower(), f"exclusive{name}"):
            bound, exclusive = side * rule.value, rule.kind != name.lower()
            least = float(bound) if for_floats else math.ceil(bound)
            if least < bound or (exclusive and least == bound):
                least = math.nextafter(least, math.inf) if for_floats else least + 1
            found.append(Fraction(repr(least)))
    return side * max(found) if found else None


def _sides(low: Bound, high: Bound) -> list[tuple[Expression, Fraction, Bound]]:
    """Each possible sign, with the bounds on the size of a number that has it."""
    sides = []
    if high is None or high >= 0:
        sides.append((literal(b""), max(low or Fraction(), Fraction()), high))
    if low is None or low <= 0:
        sides.append(
            (literal(b"-"), max(-(high or Fraction()), Fraction()), low and -low)
        )
    return sides


def _signed(syntax: str, low: Bound, high: Bound) -> Expression:
    return union(
        sequence(sign, _between(syntax, least, most))
        for sign, least, most in _sides(low, high)
    )


def _between(syntax: str, low: Fraction, high: Bound) -> Expression:
    found, unit = full_match(syntax), Fraction(1, 10**_PLACES)
    if low:
        found = intersection(found, _above(math.ceil(low / unit), or_equal=True))
    if high is not None:
        too_high = _above(math.floor(high / unit), or_equal=False)
        found = intersection(found, complement(too_high))
    return found


def _above(units: int, or_equal: bool) -> Expression:
    """Among decimals without a sign. `units` are of the last of `_PLACES` places."""
    digits = str(units).zfill(_PLACES + 1)
    whole, fraction = digits[:-_PLACES], digits[-_PLACES:].rstrip("0")
    rest = sequence(full_match(r"\.?0*[1-9]"), ANYTHING)
    rest = ANYTHING if or_equal else rest
    for symbol in reversed(f"{whole}.{fraction}".rstrip(".").encode()):
        higher = byte_in(span(symbol + 1, ord("9")) if symbol in b"012345678" else 0)
        rest = union([sequence(higher, ANYTHING), sequence(byte_in(1 << symbol), rest)])
    digit = full_match(r"\d")
    as_long = sequence(repeat(digit, len(whole), len(whole)), full_match(r"(\.\d*)?"))
    longer = sequence(repeat(digit, len(whole) + 1, len(whole) + 1), ANYTHING)
    return union([intersection(as_long, rest), longer])


def _scientific(low: Bound, high: Bound) -> Expression:
    """With bounds, only the usual form, with one digit before the point."""
    if low is None and high is None:
        return sequence(full_match(f"-?{_DECIMAL}"), _exponents(-_EXPONENT, 299))
    forms, mantissa = [], r"[1-9](\.\d+)?"
    for sign, least, most in _sides(low, high):
        if most == 0:
            continue
        first = max(_decade(least), -_EXPONENT - 1) if least else -_EXPONENT - 1
        last = _EXPONENT + 1 if most is None else min(_decade(most), _EXPONENT + 1)
        inner = _exponents(first + 1, last - 1)
        forms.append(sequence(sign, full_match(mantissa), inner))
        for power in (x for x in {first, last} if abs(x) <= _EXPONENT):
            scale = Fraction(10) ** power
            own = _between(mantissa, least / scale, most and most / scale)
            forms.append(sequence(sign, own, _exponents(power, power)))
    return union(forms)


def _decade(x: Fraction) -> int:
    return (Decimal(x.numerator) / x.denominator).adjusted()


@memoized
def _exponents(low: int, high: int) -> Expression:
    signs = {literal(b""): r"[eE]\+?0?", literal(b"-"): "[eE]-0?"}
    return union(
        sequence(full_match(signs[sign]), _between(_INTEGER, least, most))
        for sign, least, most in _sides(Fraction(low), Fraction(high))
    )


class _Remainder(Expression):
    """The rest of a decimal that is to be a multiple of `modulus / 10**places`."""

    __slots__ = ()

    def derive(self) -> Edges:
        modulus, places, remainder, after_point = self.parts
        if after_point and not places:
            return [(1 << ord("0"), self)]
        digits = [
            (
                1 << ord("0") + x,
                _remainder(
                    modulus,
                    places - after_point,
                    (remainder * 10 + x) % modulus,
                    after_point,
                ),
            )
            for x in range(10)
        ]
        point = _remainder(modulus, places, remainder, True)
        return [*digits, (1 << ord("."), point), (1 << ord("-"), self)]


@memoized
def _remainder(modulus: int, places: int, remainder: int, point: bool) -> Expression:
    whole = remainder * 10**places % modulus == 0
    return _Remainder(whole, (modulus, places, remainder, point))


def _multiples(step: float) -> Expression:
    places = Fraction(step).denominator.bit_length() - 1  # It is a power of 2.
    return _remainder(int(Fraction(step) * 10**places), places, 0, False)
