"""Negates rules, for `not`, `if` and `oneOf`.

A negation never allows a value that the rule allows. Where rules cannot express the
exact opposite, the negation allows fewer values than it could.
"""

from collections.abc import Set

from keras_samplers.constraints.schema.formats import FORMATS
from keras_samplers.constraints.schema.rules import (
    NUMBERS,
    TYPES,
    Items,
    Members,
    Rule,
    property_rule,
)
from keras_samplers.constraints.workspace import memoized

# Pairs of kinds that are opposites for the same value, and the types they apply to.
_OPPOSITES = {
    ("enum", "notEnum"): TYPES,
    ("minimum", "exclusiveMaximum"): NUMBERS,
    ("maximum", "exclusiveMinimum"): NUMBERS,
    ("multipleOf", "notMultipleOf"): NUMBERS,
    ("pattern", "notPattern"): frozenset({"string"}),
}
# The type that each pair of keywords such as `minItems` and `maxItems` applies to.
_COUNTED_TYPES = {"Length": "string", "Items": "array", "Properties": "object"}


def _not(rule: Rule) -> Rule:
    """The negation of `rule`, left to be worked out when it is needed."""
    return Rule("not", rule, rule.path)


@memoized
def negation(rule: Rule) -> Rule:
    """A rule that allows only values which break `rule`."""
    kind, value = rule.kind, rule.value

    def new(kind: str, value: object) -> Rule:
        return Rule(kind, value, rule.path)

    def of_type(types: Set[str], *rules: Rule) -> Rule:
        """A keyword passes values of other types, so breaking it needs its type."""
        return new("allOf", [new("type", types), *rules])

    match kind:
        case "not":
            return value
        case "left out":
            return _not(value)
        case "never":
            return new("allOf", [])
        case "allOf":
            return new("anyOf", [_not(part) for part in value])
        case "anyOf":
            return new("allOf", [_not(branch) for branch in value])
        case "oneOf":
            no_branch = new("allOf", [_not(branch) for branch in value])
            two_branches = [
                new("allOf", [branch, earlier])
                for index, branch in enumerate(value)
                for earlier in value[:index]
            ]
            return new("anyOf", [no_branch, *two_branches])
        case "$ref" | "recursion":
            return new(kind, _not(value))
        case "type":
            return new("type", TYPES - value)
        case "required":
            absent = property_rule(value, new("never", "`not` forbids it"))
            return of_type({"object"}, absent)
        case "members":
            names = value.names
            opposite = _not(value.rule)
            if names.patterns or names.inverted:
                return of_type({"object"}, new("someMember", Members(names, opposite)))
            name = names.listed[0]
            present = new("required", name)
            return of_type({"object"}, present, property_rule(name, opposite))
        case "items":  # Only the first item that the rule covers gets to break it.
            broken = Items(value.start, value.start + 1, _not(value.rule))
            present = new("minItems", value.start + 1)
            return of_type({"array"}, present, new("items", broken))
        case "format" if value not in FORMATS:
            return new("never", "every string has an unknown `format`")
    side, quantity = kind[:3], kind[3:]
    if quantity in _COUNTED_TYPES:
        if side == "min":
            opposite = new(f"max{quantity}", value - 1)
        else:
            opposite = new(f"min{quantity}", value + 1)
        return of_type({_COUNTED_TYPES[quantity]}, opposite)
    for (first, second), types in _OPPOSITES.items():
        if kind in (first, second):
            return of_type(types, new(second if kind == first else first, value))
    return new("never", f"the opposite of `{kind}` cannot be enforced")
