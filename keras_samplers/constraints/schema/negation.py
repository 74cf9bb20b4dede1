"""The opposite of a rule, for `not`, `if` and `oneOf`.

It never allows a value that the rule allows. Where no rule states the whole opposite,
it allows less.
"""

from typing import Any

from keras_samplers.constraints.expressions import memoized
from keras_samplers.constraints.schema.formats import FORMATS
from keras_samplers.constraints.schema.rules import NUMBERS, TYPES, Rule, member

# The types that each pair of opposites applies to.
_OPPOSITES = {
    ("enum", "notEnum"): TYPES,
    ("minimum", "exclusiveMaximum"): NUMBERS,
    ("maximum", "exclusiveMinimum"): NUMBERS,
    ("multipleOf", "notMultipleOf"): NUMBERS,
    ("pattern", "notPattern"): {"string"},
}
_COUNTED = {"Length": "string", "Items": "array", "Properties": "object"}


@memoized
def negation(rule: Rule) -> Rule:
    kind, value, path = rule.kind, rule.value, rule.path

    def new(kind: str, value: Any) -> Rule:
        return Rule(kind, value, path)

    def each_not(rules: list[Rule]) -> list[Rule]:
        return [Rule("not", x, x.path) for x in rules]

    def of_type(types: Any, *rules: Rule) -> Rule:
        return new("allOf", [new("type", types), *rules])

    match kind:
        case "not":
            return value
        case "never":
            return new("allOf", [])
        case "allOf" | "anyOf":
            return new("anyOf" if kind == "allOf" else "allOf", each_not(value))
        case "oneOf":
            pairs = ([x, y] for i, x in enumerate(value) for y in value[:i])
            none = new("allOf", each_not(value))
            return new("anyOf", [none, *(new("allOf", x) for x in pairs)])
        case "$ref" | "recursion":
            return new(kind, *each_not([value]))
        case "type":
            return new("type", TYPES - value)
        case "required":
            return of_type({"object"}, member(value, new("never", "`not` forbids it")))
        case "members":
            names, (opposite,) = value[0], each_not([value[1]])
            if names.patterns or names.inverted:
                return of_type({"object"}, new("someMember", (names, opposite)))
            name = names.listed[0]
            return of_type({"object"}, new("required", name), member(name, opposite))
        case "items":  # The first of those that it covers breaks it.
            item = new("items", (value[0], value[0] + 1, *each_not([value[2]])))
            return of_type({"array"}, new("minItems", value[0] + 1), item)
        case "format" if value not in FORMATS:
            return new("never", "every string has an unknown `format`")
    if kind[3:] in _COUNTED:
        side, count = ("max", value - 1) if kind[:3] == "min" else ("min", value + 1)
        return of_type({_COUNTED[kind[3:]]}, new(side + kind[3:], count))
    for pair, types in _OPPOSITES.items():
        if kind in pair:
            return of_type(types, new(pair[1 - pair.index(kind)], value))
    return new("never", f"the opposite of `{kind}` cannot be enforced")
