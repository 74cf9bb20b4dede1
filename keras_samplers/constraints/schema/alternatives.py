"""Multiplies out `anyOf`, `oneOf` and `not`, into alternatives that have no logic.

An alternative is a tuple of rules that must all hold. A list of alternatives is thus a
disjunctive normal form.
"""

from collections.abc import Iterable

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.schema.formats import DISJOINT_FORMATS
from keras_samplers.constraints.schema.negation import negation
from keras_samplers.constraints.schema.report import HIGHEST_COST, Report
from keras_samplers.constraints.schema.rules import (
    Rule,
    Rules,
    bounds,
    declared_names,
    property_rule,
    rules_for_item,
    rules_for_property,
    types_of,
    values_of,
)
from keras_samplers.constraints.workspace import TooLarge, memoized, spend

_LOOKAHEAD = 2  # How many levels into a value to look for a contradiction in a `oneOf`.


class _CircularReference(ValueError):
    """A rule is needed for its own expansion."""


class Alternatives:
    """Expands the rules of one schema, and caches the results."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._expansions: dict[Rule, list[Rules]] = {}
        self._being_expanded: set[Rule] = set()
        self._impossible: dict[tuple[Rules, int], bool] = {}

    def of(self, rules: Rules) -> list[Rules]:
        """Returns alternatives. A value that meets one of them meets all of `rules`."""
        return [
            alternative
            for expanded in self._product(rules)
            for alternative in self._choose_members(expanded)
        ]

    def _product(self, rules: Iterable[Rule], start: Rules = ()) -> list[Rules]:
        """Extends `start` by one alternative of each of `rules`, in every way."""
        products = [start]
        pending: list[Rule] = []  # From rules with one alternative, added in one go.
        for rule in rules:
            options = self._expand(rule)
            if len(options) == 1:
                pending += options[0]
                continue
            spend(len(products) * len(options) * (len(pending) + 20))
            candidates = [
                (*product, *pending, *option)
                for product in products
                for option in options
            ]
            possible = [
                candidate
                for candidate in candidates
                if not self._contradicts(candidate, lookahead=1)
            ]
            # If none is possible, one stays so that the error can give a reason.
            products = possible or candidates[:1]
            pending = []
            if len(products) > size_limits.SCHEMA_ALTERNATIVES:
                self._report.note_cost(rule, HIGHEST_COST)
                raise TooLarge
        return [tuple(dict.fromkeys((*product, *pending))) for product in products]

    def _expand(self, rule: Rule) -> list[Rules]:
        """The alternatives of one rule."""
        if rule not in self._expansions:
            if rule in self._being_expanded:
                raise _CircularReference(
                    f"The schema at {rule.path} is defined by a `$ref` to itself."
                )
            self._being_expanded.add(rule)
            try:
                self._expansions[rule] = self._expand_uncached(rule)
            finally:
                self._being_expanded.remove(rule)
        return self._expansions[rule]

    def _expand_uncached(self, rule: Rule) -> list[Rules]:
        match rule.kind:
            case "allOf" | "positive":
                return self._product(rule.value)
            case "anyOf":
                return [option for part in rule.value for option in self._expand(part)]
            case "oneOf":
                self._report.note_cost(rule, len(rule.value))
                return [
                    option
                    for index in range(len(rule.value))
                    for option in self._only_branch(rule.value, index)
                ]
            case "not":
                return self._expand(negation(rule.value))
            case "left out":
                return [(Rule("never", "the branch is left out", rule.path),)]
            case "$ref":
                return self._expand(rule.value)
            case "recursion":  # The rule stays, so that `Grammar` can count the depth.
                return [(rule, *option) for option in self._expand(rule.value)]
        return [(rule,)]

    def _only_branch(self, branches: list[Rule], index: int) -> list[Rules]:
        """The alternatives that meet one branch of a `oneOf`, and no other branch."""
        alternatives = []
        others = branches[:index] + branches[index + 1 :]
        for option in self._expand(branches[index]):
            overlapping = [
                other for other in others if not self._excludes(option, other)
            ]
            alternatives += self._product(map(negation, overlapping), option)
        return alternatives

    def _excludes(self, alternative: Rules, other: Rule) -> bool:
        """Whether it is certain that no value meets both `alternative` and `other`."""
        return _is_exact(other) and all(
            self._contradicts(alternative + option, _LOOKAHEAD)
            for option in self._expand(other)
        )

    def _contradicts(self, alternative: Rules, lookahead: int) -> bool:
        """Whether it is certain that no value meets `alternative`.

        It may miss a contradiction. It looks `lookahead` levels into an object's
        required properties and an array's first item.
        """
        spend(len(alternative))
        types = types_of(alternative)
        if len(DISJOINT_FORMATS.intersection(values_of(alternative, "format"))) > 1:
            types -= {"string"}
        if lookahead and types <= {"object", "array"}:
            required = (
                rules_for_property(alternative, name, by_all_validators=True)
                for name in values_of(alternative, "required")
            )
            if any(self._is_impossible(rules, lookahead - 1) for rules in required):
                types -= {"object"}
            min_items, _ = bounds(alternative, "Items")
            first_item = rules_for_item(alternative, 0)
            if min_items and self._is_impossible(first_item, lookahead - 1):
                types -= {"array"}
        return not types

    def _is_impossible(self, rules: Rules, lookahead: int) -> bool:
        """The same as `_contradicts`, for rules that have not been expanded yet."""
        key = rules, lookahead
        if key not in self._impossible:
            exact_rules = tuple(filter(_is_exact, rules))
            try:
                self._impossible[key] = all(
                    self._contradicts(alternative, lookahead)
                    for alternative in self._product(exact_rules)
                )
            except _CircularReference:
                # This part of the value refers to the whole, which is being expanded.
                return False
        return self._impossible[key]

    def _choose_members(self, alternative: Rules) -> list[Rules]:
        """Replaces each `someMember` rule by a choice among the declared properties."""
        others = tuple(rule for rule in alternative if rule.kind != "someMember")
        choices = []
        for names, rule in values_of(alternative, "someMember"):
            options = [
                _has_property(name, rule)
                for name in declared_names(others)
                if names.includes(name, by_all_validators=True)
            ]
            choices.append(Rule("anyOf", options, rule.path))
        return self._product(choices, others)


def _has_property(name: str, rule: Rule) -> Rule:
    """The rule that the property `name` is present, and meets `rule`."""
    required = Rule("required", name, rule.path)
    return Rule("allOf", [required, property_rule(name, rule)], rule.path)


@memoized
def _is_exact(rule: Rule) -> bool:
    """Whether the alternatives of `rule` cover every value that meets it.

    Those of a negation may not, so their contradictions prove nothing.
    """
    seen = {rule}
    queue = [rule]
    for part in queue:
        if part.kind in ("not", "oneOf", "positive", "left out"):
            return False
        if part.kind in ("allOf", "anyOf", "$ref", "recursion"):
            children = part.value if isinstance(part.value, list) else [part.value]
            queue += [child for child in children if child not in seen]
            seen.update(children)
    return True
