"""Builds the expression for the JSON numbers that meet some rules.

A number must meet the rules also after a parser has rounded it to a float.
"""

import math
import operator
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from keras_samplers.constraints.characters import span
from keras_samplers.constraints.expressions import (
    ANYTHING,
    EPSILON,
    NOTHING,
    Edges,
    Expression,
    all_of,
    byte_in,
    complement,
    intersection,
    literal,
    repeat,
    sequence,
    union,
)
from keras_samplers.constraints.patterns import full_match, search_in_json
from keras_samplers.constraints.schema.rules import (
    NUMBERS,
    Rules,
    excluded_values,
    listed_values,
    values_of,
)
from keras_samplers.constraints.workspace import memoized

Bound = Fraction | None  # An inclusive bound, or `None` for no bound.

_INTEGER = r"(0|[1-9]\d*)"
_DECIMAL = rf"{_INTEGER}(\.\d+)?"
_MANTISSA = r"[1-9](\.\d+)?"
_SHORT_NUMBER = r"-?[\d.]{1,15}"  # No two such numbers round to the same float.
_DECIMAL_PLACES = 30  # Bounds on numbers with no exponent are rounded inwards to these.
_MAX_EXPONENT = 307  # Up to this power of ten, floats neither overflow nor lose digits.
_LARGEST = Fraction(repr(sys.float_info.max))

# For each kind of rule, whether a number meets it, given the rule's value.
_TESTS: dict[str, Callable[[float, float], bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "multipleOf": lambda value, step: value % step == 0,
    "notMultipleOf": lambda value, step: value % step != 0,
}


def number(rules: Rules, types: frozenset[str]) -> Expression:
    """Matches the numbers that meet `rules`, and have one of `types`.

    `types` is a subset of `NUMBERS`. If it has only "integer", no number has a decimal
    point.
    """
    if (listed := listed_values(rules)) is not None:
        return union(
            literal(text)
            for scalar in listed
            if scalar.type in types and _meets(scalar.value, rules)
            for text in _texts_of(scalar.value, rules)
        )
    low, high = _range(rules, for_floats=False)
    if (low or 0) > _LARGEST or (high or 0) < -_LARGEST:
        return NOTHING
    forms = [_signed_between(_INTEGER, low, high)]
    conditions = _exact_conditions(rules, types)
    if "fraction" in types:
        low, high = _range(rules, for_floats=True)
        forms.append(_signed_between(rf"{_INTEGER}\.\d+", low, high))
        if not conditions:
            forms.append(_scientific(low, high))
    if conditions:
        conditions.append(full_match(_SHORT_NUMBER))
    expression = all_of([union(forms), *conditions])
    return NOTHING if expression.is_empty() else expression


def _exact_conditions(rules: Rules, types: frozenset[str]) -> list[Expression]:
    """The conditions other than bounds. They need a number's exact digits."""
    conditions = [_multiples(step) for step in values_of(rules, "multipleOf")]
    for step in values_of(rules, "notMultipleOf"):
        conditions.append(complement(_multiples(step)))
    for pattern in filter(None, values_of(rules, "numberPattern")):
        conditions.append(search_in_json(pattern, by_all_validators=True))
    if "integer" not in types:
        conditions.append(complement(_multiples(1)))
    for scalar in excluded_values(rules):
        if scalar.type in NUMBERS:
            value = Fraction(repr(scalar.value))
            conditions.append(complement(_signed_between(_DECIMAL, value, value)))
    return conditions


def _meets(value: float, rules: Rules) -> bool:
    return all(
        _TESTS[rule.kind](value, rule.value) for rule in rules if rule.kind in _TESTS
    )


def _texts_of(value: float, rules: Rules) -> set[bytes]:
    """The ways to write a value of an `enum`, such as `1` and `1.0`."""
    is_whole = value % 1 == 0
    allows_point = all("fraction" in types for types in values_of(rules, "type"))
    forms: list[float] = [int(value)] if is_whole else []
    if (allows_point or not is_whole) and float(value) == value:
        forms.append(float(value))
    return {repr(form).encode() for form in forms}


def _range(rules: Rules, for_floats: bool) -> tuple[Bound, Bound]:
    """The smallest and the largest float, or else integer, that the rules allow."""
    lows = []
    highs = []
    for rule in rules:
        exclusive = rule.kind.startswith("exclusive")
        if rule.kind in ("minimum", "exclusiveMinimum"):
            lows.append(_smallest_from(rule.value, exclusive, for_floats))
        elif rule.kind in ("maximum", "exclusiveMaximum"):
            highs.append(-_smallest_from(-rule.value, exclusive, for_floats))
    return max(lows, default=None), min(highs, default=None)


def _smallest_from(minimum: float, exclusive: bool, for_floats: bool) -> Fraction:
    """The smallest float, or else integer, that meets the lower bound `minimum`.

    If no float does, the result is above `_LARGEST`.
    """
    if minimum < -sys.float_info.max:
        return -_LARGEST
    if minimum > sys.float_info.max or (exclusive and minimum == sys.float_info.max):
        return 2 * _LARGEST
    least = float(minimum) if for_floats else math.ceil(minimum)
    if least < minimum or (exclusive and least == minimum):
        least = math.nextafter(least, math.inf) if for_floats else least + 1
    return Fraction(repr(least))


def _split_by_sign(low: Bound, high: Bound) -> list[tuple[Expression, Fraction, Bound]]:
    """Each sign that occurs in a range, with the bounds on the magnitude after it."""
    zero = Fraction(0)
    halves = []
    if high is None or high >= 0:
        least = zero if low is None else max(low, zero)
        halves.append((EPSILON, least, high))
    if low is None or low <= 0:
        least = zero if high is None else max(-high, zero)
        most = None if low is None else -low
        halves.append((literal(b"-"), least, most))
    return halves


def _signed_between(syntax: str, low: Bound, high: Bound) -> Expression:
    """Matches the numbers from `low` to `high` whose magnitude matches `syntax`."""
    return union(
        sequence(sign, _between(syntax, least, most))
        for sign, least, most in _split_by_sign(low, high)
    )


def _between(syntax: str, low: Fraction, high: Bound) -> Expression:
    """Matches the unsigned numbers from `low` to `high` that match `syntax`."""
    expression = full_match(syntax)
    scale = 10**_DECIMAL_PLACES
    if low:
        high_enough = _above(math.ceil(low * scale), or_equal=True)
        expression = intersection(expression, high_enough)
    if high is not None:
        too_high = _above(math.floor(high * scale), or_equal=False)
        expression = intersection(expression, complement(too_high))
    return expression


def _above(scaled_bound: int, or_equal: bool) -> Expression:
    """Matches the unsigned decimals above `scaled_bound / 10**_DECIMAL_PLACES`.

    It also matches texts that are not decimals, so intersect it with a syntax.
    """
    digits = str(scaled_bound).zfill(_DECIMAL_PLACES + 1)
    whole = digits[:-_DECIMAL_PLACES]
    fraction = digits[-_DECIMAL_PLACES:].rstrip("0")
    # `sorts_higher` compares texts symbol by symbol. It is built from the end, where a
    # text that is equal so far needs another digit that is not zero.
    nonzero_tail = sequence(full_match(r"\.?0*[1-9]"), ANYTHING)
    sorts_higher = ANYTHING if or_equal else nonzero_tail
    for symbol in reversed(f"{whole}.{fraction}".rstrip(".").encode()):
        higher_digits = span(symbol + 1, ord("9")) if symbol in b"012345678" else 0
        higher_here = sequence(byte_in(higher_digits), ANYTHING)
        higher_later = sequence(byte_in(1 << symbol), sorts_higher)
        sorts_higher = union([higher_here, higher_later])
    # That comparison holds only if the whole parts have the same number of digits.
    digit = full_match(r"\d")
    as_long = sequence(repeat(digit, len(whole), len(whole)), full_match(r"(\.\d*)?"))
    longer = sequence(repeat(digit, len(whole) + 1, len(whole) + 1), ANYTHING)
    return union([intersection(as_long, sorts_higher), longer])


def _scientific(low: Bound, high: Bound) -> Expression:
    """Matches the numbers from `low` to `high` that are written with an exponent.

    If there is a bound, it allows only the usual form, with one digit before the point.
    """
    if low is None and high is None:
        return sequence(full_match(f"-?{_DECIMAL}"), _exponents(-_MAX_EXPONENT, 299))
    forms = []
    for sign, least, most in _split_by_sign(low, high):
        if most == 0:
            continue
        first_power = -_MAX_EXPONENT - 1
        if least:
            first_power = max(_power_of_ten(least), first_power)
        last_power = _MAX_EXPONENT + 1
        if most is not None:
            last_power = min(_power_of_ten(most), last_power)
        # Between the bounds' powers of ten, any mantissa will do.
        inner_exponents = _exponents(first_power + 1, last_power - 1)
        forms.append(sequence(sign, full_match(_MANTISSA), inner_exponents))
        for power in {first_power, last_power}:
            if power >= -_MAX_EXPONENT:
                scale = Fraction(10) ** power
                largest = min(most or _LARGEST, _LARGEST) / scale
                mantissa = _between(_MANTISSA, least / scale, largest)
                forms.append(sequence(sign, mantissa, _exponents(power, power)))
    return union(forms)


def _power_of_ten(value: Fraction) -> int:
    """The exponent of a positive `value` in scientific notation."""
    return (Decimal(value.numerator) / value.denominator).adjusted()


@memoized
def _exponents(low: int, high: int) -> Expression:
    """Matches the exponents from `low` to `high`, such as `e5` and `E-05`."""
    prefixes = {EPSILON: r"[eE]\+?0?", literal(b"-"): "[eE]-0?"}
    return union(
        sequence(full_match(prefixes[sign]), _between(_INTEGER, least, most))
        for sign, least, most in _split_by_sign(Fraction(low), Fraction(high))
    )


class _Multiple(Expression):
    """The rest of a decimal that must be a multiple of some step.

    It does not check the decimal's syntax. The step and the decimal are both scaled by
    a power of ten that makes the step an integer.

    Attributes:
        modulus: The scaled step.
        places_left: How many of the step's decimal places have not been read yet.
        remainder: The digits that have been read, as an integer modulo `modulus`.
        after_point: Whether the decimal point has been read.
    """

    __slots__ = ("after_point", "modulus", "places_left", "remainder")

    def __init__(
        self, modulus: int, places_left: int, remainder: int, after_point: bool
    ) -> None:
        super().__init__(nullable=remainder * 10**places_left % modulus == 0)
        self.modulus = modulus
        self.places_left = places_left
        self.remainder = remainder
        self.after_point = after_point

    def derive(self) -> Edges:
        if self.after_point and not self.places_left:
            return [(1 << ord("0"), self)]
        places_left = self.places_left - 1 if self.after_point else self.places_left
        edges: Edges = []
        for digit in range(10):
            remainder = (self.remainder * 10 + digit) % self.modulus
            target = _multiple(self.modulus, places_left, remainder, self.after_point)
            edges.append((1 << (ord("0") + digit), target))
        after_point = _multiple(self.modulus, self.places_left, self.remainder, True)
        return [*edges, (1 << ord("."), after_point), (1 << ord("-"), self)]


_multiple = memoized(_Multiple)


def _multiples(step: float) -> Expression:
    """Matches the decimals that are multiples of `step`."""
    places = max(-int(Decimal(repr(step)).normalize().as_tuple().exponent), 0)
    return _multiple(int(Fraction(repr(step)) * 10**places), places, 0, False)
