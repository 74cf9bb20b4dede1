"""Builds the expression for the JSON values, of any type, that meet some rules."""

from keras_samplers.constraints.characters import text_in_json
from keras_samplers.constraints.expressions import (
    NOTHING,
    Expression,
    all_of,
    complement,
    intersection,
    literal,
    optional,
    reduced,
    repeat,
    sequence,
    union,
)
from keras_samplers.constraints.patterns import search_in_json
from keras_samplers.constraints.schema import numbers, strings
from keras_samplers.constraints.schema.alternatives import Alternatives
from keras_samplers.constraints.schema.report import Report
from keras_samplers.constraints.schema.rules import (
    NUMBERS,
    UNCOUNTABLE_REASON,
    Members,
    Rules,
    Scalar,
    bounds,
    declared_names,
    excluded_values,
    listed_values,
    rules_for_item,
    rules_for_property,
    types_of,
    values_of,
)

_CONSTANTS = {b"null": None, b"true": True, b"false": False}
# The rules that multiply the number of states by about their value.
_COSTLY_KINDS = ("minItems", "maxItems", "minProperties", "maxProperties", "multipleOf")
_RECURSION_COST = 2**10


class Uncountable(Exception):
    """The `minProperties` at `path` needs more than one undeclared name."""

    def __init__(self, path: str) -> None:
        self.path = path


class Grammar:
    """Builds the expressions of one schema. Rules that allow no value give `NOTHING`.

    Args:
        report: Is told which rules are costly, and why rules allow no value.
        additional_properties: Whether objects may have undeclared properties.
        closes_declared_objects: Whether an object that declares some has no others,
            unless it has the keyword `additionalProperties`.
        unrolled_limits: See `strings.string`.
        uncountable: The paths for which an earlier attempt has raised `Uncountable`.
    """

    def __init__(
        self,
        report: Report,
        additional_properties: bool,
        closes_declared_objects: bool,
        unrolled_limits: frozenset[int],
        uncountable: frozenset[str],
    ) -> None:
        self._uncountable = uncountable
        self._report = report
        self._alternatives = Alternatives(report)
        self._additional_properties = additional_properties
        self._closes_declared_objects = closes_declared_objects
        self._unrolled_limits = unrolled_limits
        # Each result of `value`, with the report's `cause` after it was built.
        self._cache: dict[tuple[Rules, int], tuple[Expression, str]] = {}

    def value(self, rules: Rules, depth: int) -> Expression:
        """Matches the values that meet `rules`. `depth` is the rest of `max_depth`."""
        key = rules, depth
        if key not in self._cache:
            if rules:
                self._report.cause = f"no branch is possible at {rules[0].path}"
            expression = union(
                self._alternative(alternative, depth)
                for alternative in self._alternatives.of(rules)
            )
            self._cache[key] = expression, self._report.cause
        expression, self._report.cause = self._cache[key]
        return expression

    def _alternative(self, rules: Rules, depth: int) -> Expression:
        """The same as `value`, for rules whose logic has been multiplied out."""
        report = self._report
        self._note_costs(rules)
        types = types_of(rules)
        if not rules:  # The schema leaves this value free.
            if depth == 0:
                types -= {"array", "object"}
            depth -= 1
        elif values_of(rules, "recursion"):
            depth -= 1
            if depth < 0:
                path = rules[0].path
                report.cause = f"the `$ref` at {path} goes deeper than `max_depth`"
                return NOTHING
        cause = _default_cause(rules)
        options = [
            literal(text)
            for text, constant in _CONSTANTS.items()
            if _allows(rules, types, Scalar.of(constant))
        ]
        if types & NUMBERS:
            options.append(numbers.number(rules, types & NUMBERS))
        if "string" in types:
            options.append(strings.string(rules, report, self._unrolled_limits))
        for container, build in (("array", self._array), ("object", self._object)):
            if container in types:
                expression, inner_cause = build(rules, depth)
                options.append(expression)
                cause = inner_cause or cause
        report.cause = cause
        return union(options)

    def _note_costs(self, rules: Rules) -> None:
        for rule in rules:
            if rule.kind == "recursion":
                self._report.note_cost(rule, _RECURSION_COST)
            elif rule.kind in _COSTLY_KINDS and rule.value > 1:
                self._report.note_cost(rule, rule.value)

    def _array(self, rules: Rules, depth: int) -> tuple[Expression, str | None]:
        """Returns the arrays' expression, and the cause if an item is impossible."""
        least, most = bounds(rules, "Items")
        # The first items each have their own rules. All later ones share theirs.
        ends = (items.stop or items.start for items in values_of(rules, "items"))
        prefix_length = max(ends, default=0)
        if most is not None:
            prefix_length = min(prefix_length, most)
        has_later_items = prefix_length != most
        items = []
        for index in range(prefix_length + has_later_items):
            item = self.value(rules_for_item(rules, index), depth)
            if item is NOTHING and index < least:
                return NOTHING, self._report.cause
            items.append(item)
        rest = _comma_separated(
            items[-1] if items else NOTHING,
            least=max(least - prefix_length, 0),
            most=reduced(most, prefix_length),
            at_start=prefix_length == 0,
        )
        for index in reversed(range(prefix_length)):
            rest = sequence(_one_element(items[index], at_start=index == 0), rest)
            if index >= least:
                rest = optional(rest)
        return sequence(literal(b"["), rest, literal(b"]")), None

    def _object(self, rules: Rules, depth: int) -> tuple[Expression, str | None]:
        """Returns the objects' expression, and the cause if a member is impossible."""
        names = declared_names(rules)
        required = set(values_of(rules, "required"))
        allowed_keys = self._allowed_keys(rules)
        declared = []
        for name in names:
            key = intersection(allowed_keys, text_in_json(name))
            value_rules = rules_for_property(rules, name, by_all_validators=False)
            value = self.value(value_rules, depth)
            member = NOTHING if key.is_empty() else _member(key, value)
            if value is NOTHING and name in required:
                return NOTHING, f"{name!r} is required, but {self._report.cause}"
            declared.append((member, name in required))
        undeclared = self._undeclared_member(rules, names, allowed_keys, depth)
        least, most = bounds(rules, "Properties")
        if least > len(names) + 1 and undeclared is not NOTHING:
            path = next(
                rule.path
                for rule in rules
                if rule.kind == "minProperties" and rule.value == least
            )
            if path not in self._uncountable:
                raise Uncountable(path)
            # The rule is no keyword's own, but the opposite of a `maxProperties`.
            self._report.cannot_enforce("minProperties", path, UNCOUNTABLE_REASON)
            least = 0
        members = _member_list(declared, undeclared, least, most)
        return sequence(literal(b"{"), members, literal(b"}")), None

    def _allowed_keys(self, rules: Rules) -> Expression:
        """Matches the names that the `propertyNames` rules allow, without quotes."""
        alternatives = self._alternatives.of(tuple(values_of(rules, "propertyNames")))
        return union(
            strings.content(alternative)
            for alternative in alternatives
            if "string" in types_of(alternative)
        )

    def _undeclared_member(
        self, rules: Rules, declared: list[str], allowed_keys: Expression, depth: int
    ) -> Expression:
        """Matches any one `"name": value` whose name is not among `declared`."""
        member_rules: list[Members] = values_of(rules, "members")
        keys = all_of([allowed_keys, complement(union(map(text_in_json, declared)))])
        patterns = [pattern for names, _ in member_rules for pattern in names.patterns]
        is_open = self._additional_properties
        if self._closes_declared_objects and declared:
            is_open = any(names.inverted for names, _ in member_rules)
        options = []
        # The rules for the value depend on which patterns its name matches.
        for matched, key in _split_by_patterns(keys, patterns).items():
            if not (matched or is_open) or key.is_empty():
                continue
            value_rules = tuple(
                rule
                for names, rule in member_rules
                if matched.isdisjoint(names.patterns) == names.inverted
            )
            options.append(_member(key, self.value(value_rules, depth)))
        return union(options)


def _split_by_patterns(
    keys: Expression, patterns: list[str]
) -> dict[frozenset[str], Expression]:
    """Splits `keys` by the set of `patterns` that they match.

    Keys on which validators disagree are left out.
    """
    regions: dict[frozenset[str], Expression] = {frozenset(): keys}
    for pattern in dict.fromkeys(patterns):
        inside = search_in_json(pattern, by_all_validators=True)
        outside = complement(search_in_json(pattern, by_all_validators=False))
        halves = {}
        for matched, region in regions.items():
            halves[matched | {pattern}] = intersection(region, inside)
        for matched, region in regions.items():
            halves[matched] = intersection(region, outside)
        regions = {
            matched: region
            for matched, region in halves.items()
            if not region.is_empty()
        }
    return regions


def _member_list(
    declared: list[tuple[Expression, bool]],
    undeclared: Expression,
    least: int,
    most: int | None,
) -> Expression:
    """Matches what is between an object's braces.

    Args:
        declared: The declared members in order, and whether each is required.
        undeclared: Any one of the members that may follow those.
        least: The fewest members in all.
        most: The most members in all, or `None`.
    """
    # The list is built from its end. `rests[count]` matches what may follow once there
    # are `count` members. The last entry also stands for all higher counts.
    top_count = max(least, 1) if most is None else most + 1
    top_count = min(top_count, len(declared) + 1)
    counts = range(top_count + 1)
    rests = []
    for count in counts:
        missing = max(least - count, 0)
        if missing > 1:  # Two undeclared members might have one name, and count as one.
            rests.append(NOTHING)
        else:
            room = reduced(most, count)
            rests.append(_comma_separated(undeclared, missing, room, count == 0))
    for member, is_required in reversed(declared):
        with_member = [
            sequence(_one_element(member, count == 0), rests[min(count + 1, top_count)])
            for count in counts
        ]
        if is_required:
            rests = with_member
        else:
            rests = [union(pair) for pair in zip(with_member, rests, strict=True)]
    return rests[0]


def _separator(mark: bytes) -> Expression:
    """Matches a comma or a colon, and an optional space."""
    return sequence(literal(mark), optional(literal(b" ")))


def _comma_separated(
    element: Expression, least: int, most: int | None, at_start: bool
) -> Expression:
    """Matches from `least` to `most` elements of an array or an object.

    Each comes after a comma, except for the first if it is `at_start` of the container.
    """
    after_comma = sequence(_separator(b","), element)
    if not at_start or (most is not None and most < max(least, 1)):
        return repeat(after_comma, least, most)
    later = repeat(after_comma, max(least - 1, 0), reduced(most, 1))
    nonempty = sequence(element, later)
    return nonempty if least else optional(nonempty)


def _one_element(element: Expression, at_start: bool) -> Expression:
    return _comma_separated(element, 1, 1, at_start)


def _member(key: Expression, value: Expression) -> Expression:
    """Matches `"key": value`."""
    return sequence(strings.quoted(key), _separator(b":"), value)


def _allows(rules: Rules, types: frozenset[str], constant: Scalar) -> bool:
    """Whether `rules`, which leave `types` possible, allow a boolean or null."""
    if constant.type not in types:
        return False
    if (listed := listed_values(rules)) is not None:
        return constant in listed
    return constant not in excluded_values(rules)


def _default_cause(rules: Rules) -> str:
    """The cause to report if `rules` turn out to allow no value."""
    for rule in rules:
        if rule.kind == "never":
            return f"no value is allowed at {rule.path}, since {rule.value}"
    kinds = ", ".join(dict.fromkeys(f"`{rule.kind}`" for rule in rules))
    return f"no value meets {kinds} at {rules[0].path}" if rules else ""
