"""A schema as a tree of rules, each of which can be judged without its neighbours."""

import dataclasses
import json
from typing import Any, NamedTuple

from keras_samplers.constraints.patterns import search_in_json

# No value has two of these. A "fraction" is a number that is not an integer.
TYPES = frozenset(
    {"null", "boolean", "integer", "fraction", "string", "array", "object"}
)
NUMBERS = frozenset({"integer", "fraction"})


@dataclasses.dataclass(eq=False)
class Rule:
    """One condition on a JSON value.

    | `kind` | `value` |
    | --- | --- |
    | allOf, anyOf, oneOf | a list of rules |
    | not, propertyNames, $ref | a rule |
    | recursion | a rule: a `$ref` to a schema that contains it |
    | type | a subset of `TYPES` |
    | enum, notEnum | a set of `Scalar` |
    | members | `Names`, and the rule for the values of all those properties |
    | someMember | likewise, for at least one of them |
    | required | a name |
    | items | the first position, the one after the last or `None`, and their rule |
    | never | why no value is allowed |
    | any other keyword, notPattern, notMultipleOf | as in a schema |

    Attributes:
        path: Of the schema that it came from, as a JSON pointer.
    """

    kind: str
    value: Any
    path: str


Rules = tuple[Rule, ...]  # All of them hold.


def values(rules: Rules, kind: str) -> list[Any]:
    return [rule.value for rule in rules if rule.kind == kind]


def bounds(rules: Rules, what: str) -> tuple[int, int | None]:
    """The tightest of the rules `min<what>` and `max<what>`."""
    least = max(values(rules, f"min{what}"), default=0)
    return least, min(values(rules, f"max{what}"), default=None)


class Scalar(NamedTuple):
    """A value with its type, since Python takes `True` for 1."""

    type: str
    value: Any

    @classmethod
    def of(cls, value: Any) -> "Scalar":
        if value is None or isinstance(value, bool | str):
            names = {bool: "boolean", str: "string"}
            return cls(names.get(type(value), "null"), value)
        return cls("fraction" if value % 1 else "integer", value)


class Names(NamedTuple):
    """The properties that are `listed` or match a pattern; if `inverted`, the rest."""

    listed: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    inverted: bool = False

    def includes(self, name: str, certain: bool) -> bool:
        """Whether they do for every validator, or if not `certain` for any."""
        found = name in self.listed or any(
            search_in_json(x, certain != self.inverted).matches(_spelled(name))
            for x in self.patterns
        )
        return found != self.inverted


def _spelled(name: str) -> bytes:
    return json.dumps(name)[1:-1].encode()


def member(name: str, rule: Rule) -> Rule:
    return Rule("members", (Names((name,)), rule), rule.path)


def declared_names(rules: Rules) -> list[str]:
    """In order: those with a rule of their own, then those that are only required."""
    listed = (x.listed for x, _ in values(rules, "members") if not x.inverted)
    names = [name for own in listed for name in own] + values(rules, "required")
    return list(dict.fromkeys(names))


def rules_for_name(rules: Rules, name: str) -> Rules:
    return tuple(x for own, x in values(rules, "members") if own.includes(name, False))


def rules_for_item(rules: Rules, index: int) -> Rules:
    return tuple(
        rule
        for start, stop, rule in values(rules, "items")
        if start <= index and (stop is None or index < stop)
    )
