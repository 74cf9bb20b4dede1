"""A schema as a tree of rules. Each rule has a meaning that needs no other rule."""

import dataclasses
import json
from typing import Any, NamedTuple, Self

from keras_samplers.constraints.patterns import search_in_json

# Each JSON value has exactly one of these. A "fraction" is a number that is not whole.
TYPES = frozenset(
    {"null", "boolean", "integer", "fraction", "string", "array", "object"}
)
NUMBERS = frozenset({"integer", "fraction"})
UNCOUNTABLE_REASON = "an automaton cannot keep undeclared names apart"


@dataclasses.dataclass(eq=False)
class Rule:
    """One condition on a JSON value.

    Attributes:
        kind: A keyword of JSON Schema, or another name from the table below.
        value: The condition's argument. Its type depends on `kind`.
        path: A JSON pointer to the schema that the rule came from.

    | `kind` | `value` |
    | --- | --- |
    | allOf, anyOf, oneOf | a list of rules; a `Union` for a schema's own branches |
    | not, propertyNames, $ref | a rule |
    | recursion | a rule: the target of a `$ref` that lies inside that target |
    | positive | a list of rules that all hold, but that a validator may ignore |
    | type | a subset of `TYPES` |
    | enum, notEnum | a set of `Scalar` |
    | members | `Members`; all of those properties must meet its rule |
    | someMember | `Members`; at least one of those properties must meet its rule |
    | required | a property's name |
    | items | `Items` |
    | unenforced | `Unenforced`; it allows every value |
    | left out | a rule that allows all that a branch did; nothing meets the branch |
    | numberPattern | a pattern for a number's text, which may also be in a string |
    | never | the reason why no value is allowed |
    | any other keyword, notPattern, notMultipleOf | the same as in a schema |
    """

    kind: str
    value: Any
    path: str


Rules = tuple[Rule, ...]  # A value must meet all of them.


class Union(list[Rule]):
    """The branches that a schema lists under `anyOf` or `oneOf`."""


class Unenforced(NamedTuple):
    """A keyword that no rule can express, and why not, if that needs saying."""

    keyword: str
    reason: str = ""


class Scalar(NamedTuple):
    """A JSON scalar with its type, which keeps `True` apart from 1 in a set."""

    type: str
    value: Any

    @classmethod
    def of(cls, value: bool | float | str | None) -> Self:
        if value is None:
            return cls("null", value)
        if isinstance(value, bool):
            return cls("boolean", value)
        if isinstance(value, str):
            return cls("string", value)
        return cls("fraction" if value % 1 else "integer", value)


class NameSet(NamedTuple):
    """A set of property names.

    It holds the names that are `listed` or match one of `patterns`. If it is
    `inverted`, it holds all other names.
    """

    listed: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    inverted: bool = False

    def includes(self, name: str, *, by_all_validators: bool) -> bool:
        """Whether `name` is in the set by all validators' patterns, or else by any."""
        if name in self.listed:
            return not self.inverted
        # All validators find a name outside the patterns if no validator matches it.
        by_all = by_all_validators != self.inverted
        matches_pattern = any(
            search_in_json(pattern, by_all_validators=by_all).matches(_encoded(name))
            for pattern in self.patterns
        )
        return matches_pattern != self.inverted


def _encoded(name: str) -> bytes:
    """`name` as the content of a JSON string."""
    return json.dumps(name)[1:-1].encode()


class Members(NamedTuple):
    """A rule for the values of those properties of an object that have these names."""

    names: NameSet
    rule: Rule


class Items(NamedTuple):
    """A rule for an array's items in the slice `[start:stop]`."""

    start: int
    stop: int | None
    rule: Rule


def values_of(rules: Rules, kind: str) -> list[Any]:
    """The value of each rule of this `kind`."""
    return [rule.value for rule in rules if rule.kind == kind]


def bounds(rules: Rules, quantity: str) -> tuple[int, int | None]:
    """The tightest lower and upper bound on "Length", "Items" or "Properties"."""
    least = max(values_of(rules, f"min{quantity}"), default=0)
    most = min(values_of(rules, f"max{quantity}"), default=None)
    return least, most


def listed_values(rules: Rules) -> frozenset[Scalar] | None:
    """The scalars that the `enum` and `notEnum` rules allow; `None` with no `enum`."""
    enums = values_of(rules, "enum")
    if not enums:
        return None
    return frozenset.intersection(*enums).difference(*values_of(rules, "notEnum"))


def excluded_values(rules: Rules) -> frozenset[Scalar]:
    """The scalars that any `notEnum` rule forbids."""
    return frozenset().union(*values_of(rules, "notEnum"))


def types_of(rules: Rules) -> frozenset[str]:
    """The types that the `type`, `enum` and `never` rules leave possible."""
    if values_of(rules, "never"):
        return frozenset()
    types = TYPES.intersection(*values_of(rules, "type"))
    listed = listed_values(rules)
    return types if listed is None else types & {scalar.type for scalar in listed}


def property_rule(name: str, rule: Rule) -> Rule:
    """The rule that an object's property `name`, if it is present, meets `rule`."""
    return Rule("members", Members(NameSet((name,)), rule), rule.path)


def declared_names(rules: Rules) -> list[str]:
    """The properties that have a rule, followed by those that are only required."""
    declared = [
        name
        for members in values_of(rules, "members")
        if not members.names.inverted
        for name in members.names.listed
    ]
    return list(dict.fromkeys(declared + values_of(rules, "required")))


def rules_for_property(rules: Rules, name: str, *, by_all_validators: bool) -> Rules:
    """The rules that all validators, or else any, apply to the property `name`."""
    return tuple(
        rule
        for names, rule in values_of(rules, "members")
        if names.includes(name, by_all_validators=by_all_validators)
    )


def rules_for_item(rules: Rules, index: int) -> Rules:
    """The rules for an array's item at `index`."""
    return tuple(
        rule
        for start, stop, rule in values_of(rules, "items")
        if start <= index and (stop is None or index < stop)
    )
