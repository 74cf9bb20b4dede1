"""The JSON texts that meet some rules: scalars, and the arrays and objects of them."""

from keras_samplers.constraints import patterns
from keras_samplers.constraints.characters import text_in_json
from keras_samplers.constraints.expressions import (
    NOTHING,
    Expression,
    all_of,
    complement,
    intersection,
    literal,
    optional,
    repeat,
    sequence,
    union,
)
from keras_samplers.constraints.schema import numbers, strings
from keras_samplers.constraints.schema.alternatives import (
    Alternatives,
    listed_values,
    types_of,
)
from keras_samplers.constraints.schema.report import Report
from keras_samplers.constraints.schema.rules import (
    NUMBERS,
    Rules,
    Scalar,
    bounds,
    declared_names,
    rules_for_item,
    rules_for_name,
    values,
)

_WORDS = {b"null": None, b"true": True, b"false": False}
_MULTIPLY = ("minItems", "maxItems", "minProperties", "maxProperties", "multipleOf")


def _separator(mark: bytes) -> Expression:
    return sequence(literal(mark), optional(literal(b" ")))


def _listing(item: Expression, least: int, most: int | None, first: bool) -> Expression:
    """From `least` to `most` items, each after a comma unless it comes `first`."""
    later = sequence(_separator(b","), item)
    if not first or (most is not None and most < max(least, 1)):
        return repeat(later, least, most)
    some = sequence(item, repeat(later, max(least - 1, 0), most and most - 1))
    return some if least else optional(some)


class Grammar:
    """Makes the expressions of one schema. That for no value is always `NOTHING`.

    Args:
        report: Gets the causes of errors.
        additional_properties: Whether objects may have undeclared properties.
        unrolled: See `strings.string`.
    """

    def __init__(
        self, report: Report, additional_properties: bool, unrolled: frozenset[int]
    ) -> None:
        self._report, self._alternatives = report, Alternatives(report)
        self._additional, self._unrolled = additional_properties, unrolled
        self._known: dict[tuple[Rules, int], tuple[Expression, str]] = {}

    def value(self, rules: Rules, depth: int) -> Expression:
        """`depth` is what is left of `max_depth`."""
        if (key := (rules, depth)) not in self._known:
            if rules:
                self._report.cause = f"no branch is possible at {rules[0].path}"
            found = union(self._plain(x, depth) for x in self._alternatives.of(rules))
            self._known[key] = found, self._report.cause
        found, self._report.cause = self._known[key]
        return found

    def _plain(self, rules: Rules, depth: int) -> Expression:
        report, types = self._report, types_of(rules)
        for rule in rules:
            if rule.kind == "recursion" or (rule.kind in _MULTIPLY and rule.value > 1):
                report.note_cost(
                    rule, 2**10 if rule.kind == "recursion" else rule.value
                )
        if not rules:  # A free value.
            types, depth = types if depth else types - {"array", "object"}, depth - 1
        elif values(rules, "recursion") and (depth := depth - 1) < 0:
            report.cause = f"the `$ref` at {rules[0].path} goes deeper than `max_depth`"
            return NOTHING
        cause = _contradiction(rules)
        options = [
            literal(x) for x, own in _WORDS.items() if _allows(rules, types, own)
        ]
        if types & NUMBERS:
            options.append(numbers.number(rules, types & NUMBERS))
        if "string" in types:
            options.append(strings.string(rules, report, self._unrolled))
        for kind, make in (("array", self._array), ("object", self._object)):
            if kind in types:
                found, inner = make(rules, depth)
                options, cause = [*options, found], inner or cause
        report.cause = cause
        return union(options)

    def _array(self, rules: Rules, depth: int) -> tuple[Expression, str | None]:
        """Also the cause, if an item that it needs is impossible."""
        least, most = bounds(rules, "Items")
        count = max(
            (stop or start for start, stop, _ in values(rules, "items")), default=0
        )
        count = count if most is None else min(count, most)
        items = []
        for index in range(count + (count != most)):
            items.append(self.value(rules_for_item(rules, index), depth))
            if items[-1] is NOTHING and index < least:
                return NOTHING, self._report.cause
        room = None if most is None else most - count
        last = items[-1] if items else NOTHING
        rest = _listing(last, max(least - count, 0), room, first=count == 0)
        for index in reversed(range(count)):
            rest = sequence(_listing(items[index], 1, 1, index == 0), rest)
            rest = rest if index < least else optional(rest)
        return sequence(literal(b"["), rest, literal(b"]")), None

    def _object(self, rules: Rules, depth: int) -> tuple[Expression, str | None]:
        """Also the cause, if a property that it needs is impossible."""
        names, required = declared_names(rules), set(values(rules, "required"))
        allowed, members = self._names(rules), []
        for name in names:
            key = intersection(allowed, text_in_json(name))
            value = self.value(rules_for_name(rules, name), depth)
            members.append(NOTHING if key.is_empty() else _member(key, value))
            if value is NOTHING and name in required:
                return NOTHING, f"{name!r} is required, but {self._report.cause}"
        extra = self._extra_member(rules, names, allowed, depth)
        least, most = bounds(rules, "Properties")
        if least > len(names) + 1 and extra is not NOTHING:
            path = next(x.path for x in rules if x.kind == "minProperties")
            why = "an automaton cannot keep undeclared names apart"
            self._report.cannot_enforce("minProperties", path, why)
            least = 0
        # `rests[n]` follows n members. The last also serves more, if there may be.
        top = min(max(least, 1) if most is None else most + 1, len(names) + 1)
        rests = [
            _listing(
                extra, max(least - n, 0), None if most is None else most - n, n == 0
            )
            if least - n < 2
            else NOTHING
            for n in range(top + 1)
        ]
        for name, member in zip(reversed(names), reversed(members), strict=True):
            taken = [
                sequence(_listing(member, 1, 1, n == 0), rests[min(n + 1, top)])
                for n in range(top + 1)
            ]
            rests = (
                taken
                if name in required
                else [*map(union, zip(taken, rests, strict=True))]
            )
        return sequence(literal(b"{"), rests[0], literal(b"}")), None

    def _names(self, rules: Rules) -> Expression:
        options = self._alternatives.of(tuple(values(rules, "propertyNames")))
        return union(strings.content(x) for x in options if "string" in types_of(x))

    def _extra_member(
        self, rules: Rules, declared: list[str], allowed: Expression, depth: int
    ) -> Expression:
        """Any one that is not declared. Its rules depend on the patterns it matches."""
        members = values(rules, "members")
        keys = all_of([allowed, complement(union(map(text_in_json, declared)))])
        regions: dict[frozenset[str], Expression] = {frozenset(): keys}
        for pattern in dict.fromkeys(x for names, _ in members for x in names.patterns):
            inside = patterns.search_in_json(pattern, True)
            outside = complement(patterns.search_in_json(pattern, False))
            split = {k | {pattern}: intersection(x, inside) for k, x in regions.items()}
            split |= {k: intersection(x, outside) for k, x in regions.items()}
            regions = {k: x for k, x in split.items() if not x.is_empty()}
        options = []
        for matched, key in regions.items():
            if matched or self._additional:
                own = (
                    x
                    for names, x in members
                    if matched.isdisjoint(names.patterns) == names.inverted
                )
                options += (
                    []
                    if key.is_empty()
                    else [_member(key, self.value(tuple(own), depth))]
                )
        return union(options)


def _member(key: Expression, value: Expression) -> Expression:
    return sequence(strings.quoted(key), _separator(b":"), value)


def _allows(rules: Rules, types: frozenset[str], value: bool | None) -> bool:
    scalar, listed = Scalar.of(value), listed_values(rules)
    if listed is not None:
        return scalar.type in types and scalar in listed
    return scalar.type in types and all(
        scalar not in x for x in values(rules, "notEnum")
    )


def _contradiction(rules: Rules) -> str:
    """What to say if the rules allow no value."""
    for rule in rules:
        if rule.kind == "never":
            return f"no value is allowed at {rule.path}, since {rule.value}"
    kinds = ", ".join(dict.fromkeys(f"`{rule.kind}`" for rule in rules))
    return f"no value meets {kinds} at {rules[0].path}" if rules else ""
