"""Builds the expression for the JSON strings that meet some rules."""

from collections.abc import Iterable

from keras_samplers.arguments.checks import INT32_MAX
from keras_samplers.constraints.characters import (
    ALL_CHARACTERS,
    any_in_json,
    in_json,
    text_in_json,
)
from keras_samplers.constraints.expressions import (
    NOTHING,
    Expression,
    all_of,
    capped,
    complement,
    literal,
    repeat,
    sequence,
    union,
)
from keras_samplers.constraints.patterns import search_in_json
from keras_samplers.constraints.schema import numbers
from keras_samplers.constraints.schema.formats import FORMATS
from keras_samplers.constraints.schema.report import HIGHEST_COST, Report
from keras_samplers.constraints.schema.rules import (
    NUMBERS,
    Rules,
    Scalar,
    bounds,
    excluded_values,
    listed_values,
    values_of,
)
from keras_samplers.constraints.workspace import TooLarge


def quoted(content: Expression) -> Expression:
    """Matches `content` between double quotes."""
    return sequence(literal(b'"'), content, literal(b'"'))


def string(rules: Rules, report: Report, unrolled_limits: frozenset[int]) -> Expression:
    """Matches the strings that meet `rules`, with their quotes.

    Args:
        rules: One alternative.
        report: Is told which rules are costly.
        unrolled_limits: The values of `maxLength` that get a state for each length.
            Other values use the automaton's counter.
    """
    least, most = bounds(rules, "Length")
    cap = 0 if most is None else min(most, INT32_MAX)
    uses_counter = (
        cap > least and cap not in unrolled_limits and listed_values(rules) is None
    )
    unrolled_kinds = ("minLength",) if uses_counter else ("minLength", "maxLength")
    for rule in rules:
        if rule.kind in unrolled_kinds and rule.value > 1:
            report.note_cost(rule, rule.value)
    conditions = _conditions(rules)
    character = in_json(ALL_CHARACTERS) if conditions else any_in_json()
    characters = repeat(character, least, None if uses_counter else most)
    body = all_of([characters, *conditions])
    _check_size(conditions, rules, report)
    if body is NOTHING or (conditions and content(rules).is_empty()):
        return NOTHING
    if not uses_counter:
        return quoted(body)
    quote = literal(b'"')
    return sequence(quote, capped(sequence(body, quote), cap, any_in_json()))


def content(rules: Rules) -> Expression:
    """Matches what is between the quotes of such strings. It never uses the counter."""
    characters = repeat(in_json(ALL_CHARACTERS), *bounds(rules, "Length"))
    return all_of([characters, *_conditions(rules)])


def _check_size(conditions: list[Expression], rules: Rules, report: Report) -> None:
    """Explores the states of `conditions` alone, so that an error can blame them."""
    try:
        for _ in all_of(conditions).states():
            pass
    except TooLarge:
        for rule in rules:
            if rule.kind in ("pattern", "enum"):
                report.note_cost(rule, HIGHEST_COST)
        raise


def _conditions(rules: Rules) -> list[Expression]:
    """The expressions that a string's content must match, apart from its length."""
    conditions = []
    for pattern in values_of(rules, "pattern"):
        conditions.append(search_in_json(pattern, by_all_validators=True))
    for pattern in values_of(rules, "notPattern"):
        conditions.append(complement(search_in_json(pattern, by_all_validators=False)))
    for name in values_of(rules, "format"):
        for pattern in FORMATS.get(name, ()):
            conditions.append(search_in_json(f"^({pattern})$", by_all_validators=True))
    if values_of(rules, "numberPattern"):
        number_rules = tuple(rule for rule in rules if rule.kind != "enum")
        conditions.append(numbers.number(number_rules, NUMBERS))
    if (listed := listed_values(rules)) is not None:
        conditions.append(_any_string_of(listed))
    elif excluded := excluded_values(rules):
        conditions.append(complement(_any_string_of(excluded)))
    return conditions


def _any_string_of(scalars: Iterable[Scalar]) -> Expression:
    texts = (scalar.value for scalar in scalars if scalar.type == "string")
    return union(map(text_in_json, texts))
