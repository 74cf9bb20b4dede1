"""The JSON strings that meet some rules."""

import collections

from keras_samplers._checks import INT32_MAX
from keras_samplers.constraints import patterns
from keras_samplers.constraints.characters import (
    EVERY,
    any_in_json,
    in_json,
    text_in_json,
)
from keras_samplers.constraints.expressions import (
    NOTHING,
    Expression,
    TooLarge,
    all_of,
    capped,
    complement,
    literal,
    repeat,
    sequence,
    union,
)
from keras_samplers.constraints.schema.alternatives import listed_values
from keras_samplers.constraints.schema.formats import FORMATS
from keras_samplers.constraints.schema.report import Report
from keras_samplers.constraints.schema.rules import Rules, bounds, values


def quoted(content: Expression) -> Expression:
    return sequence(literal(b'"'), content, literal(b'"'))


def string(rules: Rules, report: Report, unrolled: frozenset[int]) -> Expression:
    """A `maxLength` among `unrolled` gets a state for each length, not the counter."""
    least, most = bounds(rules, "Length")
    cap = 0 if most is None else min(most, INT32_MAX)
    counted = cap > least and cap not in unrolled and listed_values(rules) is None
    _note_costs(
        rules, report, ("minLength",) if counted else ("minLength", "maxLength")
    )
    conditions = _conditions(rules)
    letter = in_json(EVERY) if conditions else any_in_json()
    found = all_of([repeat(letter, least, None if counted else most), *conditions])
    try:  # Alone, so that the error can name it.
        collections.deque(all_of(conditions).states(), maxlen=0)
    except TooLarge:
        for rule in rules:
            if rule.kind in ("pattern", "enum"):
                report.note_cost(rule, 2**30)
        raise
    if found is NOTHING or (conditions and content(rules).is_empty()):
        return NOTHING
    if not counted:
        return quoted(found)
    quote = literal(b'"')
    return sequence(quote, capped(sequence(found, quote), cap, any_in_json()))


def content(rules: Rules) -> Expression:
    """What is between the quotes."""
    return all_of(
        [repeat(in_json(EVERY), *bounds(rules, "Length")), *_conditions(rules)]
    )


def _note_costs(rules: Rules, report: Report, kinds: tuple[str, ...]) -> None:
    for rule in rules:
        if rule.kind in kinds and rule.value > 1:
            report.note_cost(rule, rule.value)


def _conditions(rules: Rules) -> list[Expression]:
    found = [patterns.search_in_json(x, True) for x in values(rules, "pattern")]
    for pattern in values(rules, "notPattern"):
        found.append(complement(patterns.search_in_json(pattern, False)))
    for name in values(rules, "format"):
        found += [
            patterns.search_in_json(f"^({x})$", True) for x in FORMATS.get(name, ())
        ]
    if (listed := listed_values(rules)) is not None:
        found.append(_any_of(listed))
    elif excluded := frozenset().union(*values(rules, "notEnum")):
        found.append(complement(_any_of(excluded)))
    return found


def _any_of(scalars: frozenset) -> Expression:
    return union(text_in_json(x.value) for x in scalars if x.type == "string")
