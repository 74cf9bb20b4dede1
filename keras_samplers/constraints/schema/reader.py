"""Checks a schema of any draft, follows its references, and turns it into rules."""

import math
import re
import reprlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import referencing
import referencing.exceptions
import referencing.jsonschema

from keras_samplers import _limits
from keras_samplers.constraints import patterns
from keras_samplers.constraints.schema.report import Report
from keras_samplers.constraints.schema.rules import (
    NUMBERS,
    TYPES,
    Names,
    Rule,
    Scalar,
    member,
)

# fmt: off
_UNSUPPORTED = {
    "uniqueItems", "contains", "unevaluatedItems", "unevaluatedProperties",
    "$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy",
}
# fmt: on
_COUNTS = [x + y for y in ("Length", "Items", "Properties") for x in ("min", "max")]
_EXCLUSIVE = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_TYPE_NAMES = {"number": NUMBERS} | {x: {x} for x in sorted(TYPES - {"fraction"})}


def _is_number(x: Any) -> bool:
    return type(x) in (int, float) and -math.inf < x < math.inf and abs(x) < 2**1023


def _is_names(x: Any) -> bool:
    return isinstance(x, list) and all(isinstance(name, str) for name in x)


def _is_types(x: Any) -> bool:
    names = [x] if isinstance(x, str) else x
    return _is_names(names) and set(names) <= set(_TYPE_NAMES)


def _is(kind: type) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, kind)


_FORMS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    keyword: (expected, test)
    for keywords, expected, test in (
        (_COUNTS, "a count", lambda x: _is_number(x) and x >= 0 and x % 1 == 0),
        (_EXCLUSIVE, "a number", _is_number),
        (_EXCLUSIVE.values(), "a number", lambda x: _is_number(x) or type(x) is bool),
        (["multipleOf"], "a number above 0", lambda x: _is_number(x) and x > 0),
        (["type"], f"among {', '.join(_TYPE_NAMES)}", _is_types),
        (["required"], "a list of names", _is_names),
        (["pattern", "format", "$ref"], "a string", _is(str)),
        (["enum", "allOf", "anyOf", "oneOf", "prefixItems"], "a list", _is(list)),
        (["properties", "patternProperties", *_DEPENDENCIES], "an object", _is(dict)),
    )
    for keyword in keywords
}


def read(schema: Any, report: Report) -> Rule:
    return _Reader(schema, report).rule(schema, "#", None, 0)


class _Reader:
    def __init__(self, root: Any, report: Report) -> None:
        self.report, self._root = report, root
        draft = str(root.get("$schema")) if isinstance(root, dict) else ""
        # Before 2019, the keywords beside a `$ref` did not count.
        self.old_draft = bool(re.search("draft-0[3-7]", draft))
        self._specification = referencing.jsonschema.specification_with(
            draft, default=referencing.jsonschema.DRAFT202012
        )
        self._rules: dict[int, Rule] = {}
        self._open: set[int] = set()

    def rule(self, schema: Any, path: str, scope: Any, depth: int) -> Rule:
        """`scope` is `None`, or gives the resolver of the enclosing schema."""
        if isinstance(schema, bool):
            return Rule("allOf", [], path) if schema else _never("it is `false`", path)
        if not isinstance(schema, dict):
            raise _malformed("The schema", path, "an object or a boolean", schema)
        if depth > _limits.SCHEMA_NESTING:
            raise ValueError(
                f"A schema may nest at most {_limits.SCHEMA_NESTING} others, counting "
                f"each `$ref`. Received: more at {path}"
            )
        if id(schema) not in self._rules:
            self._rules[id(schema)] = rule = Rule("allOf", [], path)
            self._open.add(id(schema))
            own = _Keywords(self, schema, path, self._inside(schema, scope), depth)
            rule.value.extend(own.rules())
            self._open.remove(id(schema))
        return self._rules[id(schema)]

    def _inside(self, schema: dict[str, Any], scope: Any) -> Callable[[], Any]:
        """Lazy, so that a bad `$id` matters only to a `$ref` that needs it."""
        resource = self._specification.create_resource(schema)
        if scope is None:  # The registry is empty, and retrieves nothing.
            return lambda: referencing.Registry().resolver_with_root(resource)
        if isinstance(scope, _Resolved):
            return scope
        return lambda: scope().in_subresource(resource)

    def reference(self, target: str, path: str, scope: Any, depth: int) -> Rule:
        try:
            found = scope().lookup(target)
        except (
            referencing.exceptions.Unresolvable,
            *(AttributeError, LookupError, TypeError, ValueError),  # A malformed part.
        ):
            raise ValueError(
                f"`$ref` at {path} must point to a part of this schema; no file or "
                f"address is opened. Received: $ref={target!r}"
            ) from None
        kind = "recursion" if id(found.contents) in self._open else "$ref"
        rule = self.rule(found.contents, target, _Resolved(found.resolver), depth + 1)
        return Rule(kind, rule, path)


class _Resolved:
    """The scope of a reference's target, which has already entered its `$id`."""

    def __init__(self, resolver: Any) -> None:
        self._resolver = resolver

    def __call__(self) -> Any:
        return self._resolver


class _Keywords:
    """Reads the keywords of one schema. Those that it does not know are annotations."""

    def __init__(
        self, reader: _Reader, schema: Any, path: str, scope: Any, depth: int
    ) -> None:
        self._reader, self._schema, self._path = reader, schema, path
        self._scope, self._depth = scope, depth

    def rules(self) -> Iterator[Rule]:
        schema, path = self._schema, self._path
        for keyword, value in schema.items():
            expected, test = _FORMS.get(keyword, ("", lambda _: True))
            if not test(value):
                raise _malformed(f"`{keyword}`", path, expected, value)
            if keyword in _UNSUPPORTED and self._matters(keyword, value):
                self._reader.report.cannot_enforce(keyword, path)
        own = [*self._scalars(), *self._arrays(), *self._objects(), *self._logic()]
        if "$ref" in schema:
            yield self._reader.reference(schema["$ref"], path, self._scope, self._depth)
            if self._reader.old_draft and own:  # They hold, but cannot be negated.
                own = [Rule("beside $ref", own, path)]
        yield from own

    def _matters(self, keyword: str, value: Any) -> bool:
        if keyword == "uniqueItems":
            single = self._schema.get("maxItems") in (0, 1)
            return value is not False and not single
        return not (keyword.startswith("unevaluated") and value in (True, {}))

    def _rule(self, kind: str, value: Any) -> Rule:
        return Rule(kind, value, self._path)

    def _child(self, *keys: Any) -> Rule:
        schema, path = self._schema, self._path
        for key in keys:
            schema = schema[key]
            path += "/" + str(key).replace("~", "~0").replace("/", "~1")
        return self._reader.rule(schema, path, self._scope, self._depth + 1)

    def _can_enforce(self, keyword: str, pattern: str) -> bool:
        try:
            patterns.search_in_json(pattern, True)
        except ValueError as error:
            self._reader.report.cannot_enforce(keyword, self._path, str(error))
            return False
        return True

    def _scalars(self) -> Iterator[Rule]:
        schema, report = self._schema, self._reader.report
        if (names := schema.get("type")) is not None:
            listed = [names] if isinstance(names, str) else names
            yield self._rule(
                "type", frozenset().union(*map(_TYPE_NAMES.__getitem__, listed))
            )
        if "enum" in schema:
            yield _among(schema["enum"], self._path)
        if "const" in schema:
            yield _among([schema["const"]], self._path)
        yield from (self._rule(x, int(schema[x])) for x in _COUNTS if x in schema)
        for plain, exclusive in _EXCLUSIVE.items():
            if plain in schema:  # In draft 4, the other keyword is a flag.
                kind = exclusive if schema.get(exclusive) is True else plain
                yield self._rule(kind, schema[plain])
            if _is_number(schema.get(exclusive)):
                yield self._rule(exclusive, schema[exclusive])
        if (step := schema.get("multipleOf")) is not None:
            if Fraction(step) == Fraction(repr(step)):
                yield self._rule("multipleOf", step)
            else:
                why = f"no float is exactly {step}, so validators disagree"
                report.cannot_enforce("multipleOf", self._path, why)
        if "pattern" in schema and self._can_enforce("pattern", schema["pattern"]):
            yield self._rule("pattern", schema["pattern"])
        if schema.get("format") == "regex":
            report.cannot_enforce("format", self._path, "no automaton checks a regex")
        elif "format" in schema:
            yield self._rule("format", schema["format"])

    def _arrays(self) -> Iterator[Rule]:
        schema, first, rest = self._schema, "prefixItems", "items"
        if isinstance(schema.get("items"), list):
            first, rest = "items", "additionalItems"
        count = len(schema.get(first, ()))
        for i in range(count):
            yield self._rule("items", (i, i + 1, self._child(first, i)))
        if rest in schema:
            # An old draft knows no `prefixItems`.
            start = 0 if rest == "items" and self._reader.old_draft else count
            yield self._rule("items", (start, None, self._child(rest)))

    def _objects(self) -> Iterator[Rule]:
        schema = self._schema
        names = tuple(schema.get("properties", ()))
        yield from (member(x, self._child("properties", x)) for x in names)
        given = schema.get("patternProperties", ())
        known = tuple(x for x in given if self._can_enforce("patternProperties", x))
        for pattern in known:
            rule = self._child("patternProperties", pattern)
            yield self._rule("members", (Names(patterns=(pattern,)), rule))
        if "additionalProperties" in schema:
            rule = self._child("additionalProperties")
            yield self._rule("members", (Names(names, known, inverted=True), rule))
        if "propertyNames" in schema:
            yield self._rule("propertyNames", self._child("propertyNames"))
        yield from (self._rule("required", x) for x in schema.get("required", ()))

    def _logic(self) -> Iterator[Rule]:
        schema = self._schema
        for keyword in ("allOf", "anyOf", "oneOf"):
            if keyword in schema:
                parts = [self._child(keyword, i) for i in range(len(schema[keyword]))]
                yield self._rule(keyword, parts)
        if "not" in schema:
            yield self._rule("not", self._child("not"))
        if "if" in schema:
            then, otherwise = (
                [self._child(x)] if x in schema else [] for x in ("then", "else")
            )
            yield self._conditional(self._child("if"), then, otherwise)
        for keyword in _DEPENDENCIES:
            for name, needs in schema.get(keyword, {}).items():
                if _is_names(needs):
                    then = [self._rule("required", x) for x in needs]
                else:
                    then = [self._child(keyword, name)]
                has = [self._rule("type", {"object"}), self._rule("required", name)]
                yield self._conditional(self._rule("allOf", has), then, [])

    def _conditional(self, test: Rule, then: list[Rule], otherwise: list[Rule]) -> Rule:
        cases = [test, *then], [self._rule("not", test), *otherwise]
        return self._rule("anyOf", [self._rule("allOf", x) for x in cases])


def _never(why: str, path: str) -> Rule:
    return Rule("never", why, path)


def _malformed(what: str, path: str, expected: str, value: Any) -> ValueError:
    received = reprlib.repr(value)
    return ValueError(f"{what} at {path} must be {expected}. Received: {received}")


def _among(options: list[Any], path: str) -> Rule:
    """An array or an object among `options` becomes the rules that only it meets."""
    scalars, containers = set(), []
    for option in options:
        if isinstance(option, list):
            own = [("type", {"array"}), ("minItems", len(option))]
            own += [("maxItems", len(option))]
            own += [
                ("items", (i, i + 1, _among([x], path))) for i, x in enumerate(option)
            ]
        elif isinstance(option, dict):
            others = (
                Names(tuple(option), inverted=True),
                _never("it is a constant", path),
            )
            own = [("type", {"object"}), ("members", others)]
            own += [("required", name) for name in option]
            own += [
                ("members", (Names((k,)), _among([x], path))) for k, x in option.items()
            ]
        elif isinstance(option, str | bool | None) or _is_number(option):
            scalars.add(Scalar.of(option))
            continue
        else:
            raise _malformed("`enum` or `const`", path, "made of finite values", option)
        containers.append(Rule("allOf", [Rule(*x, path) for x in own], path))
    listed = Rule("enum", frozenset(scalars), path)
    return Rule("anyOf", [listed, *containers], path) if containers else listed
