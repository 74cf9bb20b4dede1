"""Multiplies out `anyOf`, `oneOf` and `not`, into alternatives of plain rules."""

from collections.abc import Iterable

from keras_samplers import _limits
from keras_samplers.constraints.expressions import TooLarge, memoized, spend
from keras_samplers.constraints.schema.formats import EXCLUSIVE
from keras_samplers.constraints.schema.negation import negation
from keras_samplers.constraints.schema.report import Report
from keras_samplers.constraints.schema.rules import (
    TYPES,
    Rule,
    Rules,
    Scalar,
    bounds,
    declared_names,
    member,
    rules_for_item,
    values,
)

_LOOKAHEAD = 2  # How far into a value to look for a contradiction.


def listed_values(rules: Rules) -> frozenset[Scalar] | None:
    """Those that all `enum` rules allow; `None` if there is no such rule."""
    if not (lists := values(rules, "enum")):
        return None
    return frozenset.intersection(*lists).difference(*values(rules, "notEnum"))


def types_of(rules: Rules) -> frozenset[str]:
    if values(rules, "never"):
        return frozenset()
    types = TYPES.intersection(*values(rules, "type"))
    listed = listed_values(rules)
    return types if listed is None else types & {x.type for x in listed}


class Alternatives:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._expanded: dict[Rule, list[Rules]] = {}
        self._open: set[Rule] = set()
        self._impossible: dict[tuple[Rules, int], bool] = {}

    def of(self, rules: Rules) -> list[Rules]:
        """A value meets all of `rules` if it meets all of one of these."""
        return [x for own in self._product(rules) for x in self._choose_members(own)]

    def _product(self, rules: Iterable[Rule], start: Rules = ()) -> list[Rules]:
        found = [start]
        plain: list[Rule] = []
        for rule in rules:
            options = self._expand(rule)
            if len(options) == 1:
                plain += options[0]
                continue
            spend(len(found) * len(options) * (len(plain) + 20))
            joined = [(*x, *plain, *y) for x in found for y in options]
            # One that is impossible stays, to tell why.
            found = [x for x in joined if not self._contradicts(x, 1)] or joined[:1]
            plain = []
            if len(found) > _limits.SCHEMA_ALTERNATIVES:
                self._report.note_cost(rule, 2**30)
                raise TooLarge
        return [tuple(dict.fromkeys((*x, *plain))) for x in found]

    def _expand(self, rule: Rule) -> list[Rules]:
        if rule not in self._expanded:
            if rule in self._open:
                raise _Circular(
                    f"The schema at {rule.path} is defined by a `$ref` to itself."
                )
            self._open.add(rule)
            try:
                self._expanded[rule] = self._expand_anew(rule)
            finally:
                self._open.remove(rule)
        return self._expanded[rule]

    def _expand_anew(self, rule: Rule) -> list[Rules]:
        match rule.kind:
            case "allOf" | "beside $ref":
                return self._product(rule.value)
            case "anyOf":
                return [x for part in rule.value for x in self._expand(part)]
            case "oneOf":
                self._report.note_cost(rule, len(rule.value))
                return [x for i in range(len(rule.value)) for x in self._only(rule, i)]
            case "not":
                return self._expand(negation(rule.value))
            case "$ref":
                return self._expand(rule.value)
            case "recursion":  # It stays, to be counted.
                return [(rule, *x) for x in self._expand(rule.value)]
        return [(rule,)]

    def _only(self, rule: Rule, branch: int) -> list[Rules]:
        """That branch of a `oneOf`, without what any other branch allows too."""
        found = []
        others = rule.value[:branch] + rule.value[branch + 1 :]
        for own in self._expand(rule.value[branch]):
            rivals = [x for x in others if not self._excludes(own, x)]
            found += self._product(map(negation, rivals), own)
        return found

    def _excludes(self, rules: Rules, other: Rule) -> bool:
        return _is_exact(other) and all(
            self._contradicts(rules + x, _LOOKAHEAD) for x in self._expand(other)
        )

    def _contradicts(self, rules: Rules, lookahead: int) -> bool:
        """True only if no value meets them all. It may fail to see that."""
        spend(len(rules))
        types = types_of(rules)
        if len(EXCLUSIVE.intersection(values(rules, "format"))) > 1:
            types -= {"string"}
        if lookahead and types <= {"object", "array"}:
            members = values(rules, "members")
            needed = (
                tuple(x for names, x in members if names.includes(name, True))
                for name in values(rules, "required")
            )
            if any(self._is_impossible(x, lookahead - 1) for x in needed):
                types -= {"object"}
            first = rules_for_item(rules, 0)
            if bounds(rules, "Items")[0] and self._is_impossible(first, lookahead - 1):
                types -= {"array"}
        return not types

    def _is_impossible(self, rules: Rules, lookahead: int) -> bool:
        if (key := (rules, lookahead)) not in self._impossible:
            exact = tuple(filter(_is_exact, rules))
            try:
                found = all(
                    self._contradicts(x, lookahead) for x in self._product(exact)
                )
            except _Circular:  # A part of the value is like the whole, which is open.
                return False
            self._impossible[key] = found
        return self._impossible[key]

    def _choose_members(self, rules: Rules) -> list[Rules]:
        """Lets each declared property in turn be the one that `someMember` needs."""
        plain = tuple(x for x in rules if x.kind != "someMember")
        choices = [
            Rule(
                "anyOf",
                [
                    Rule(
                        "allOf",
                        [Rule("required", x, rule.path), member(x, rule)],
                        rule.path,
                    )
                    for x in declared_names(plain)
                    if names.includes(x, True)
                ],
                rule.path,
            )
            for names, rule in values(rules, "someMember")
        ]
        return self._product(choices, plain)


class _Circular(ValueError):
    pass


@memoized
def _is_exact(rule: Rule) -> bool:
    """Whether its alternatives leave out no value, as a negation's may."""
    seen, parts = {rule}, [rule]
    for part in parts:
        if part.kind in ("not", "oneOf", "beside $ref"):
            return False
        if part.kind in ("allOf", "anyOf", "$ref", "recursion"):
            inner = part.value if isinstance(part.value, list) else [part.value]
            parts += [x for x in inner if x not in seen]
            seen.update(inner)
    return True
