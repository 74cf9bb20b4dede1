"""Reads a schema of any draft, follows its references, and turns it into rules."""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import referencing
import referencing.exceptions
import referencing.jsonschema

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.patterns import search_in_json
from keras_samplers.constraints.schema.keyword_checks import (
    COUNT_KEYWORDS,
    DEPENDENCY_KEYWORDS,
    NUMBER_PATTERN,
    TYPES_BY_NAME,
    check_keyword,
    is_bound,
    is_name_list,
    is_number,
    malformed,
)
from keras_samplers.constraints.schema.rules import (
    UNCOUNTABLE_REASON,
    Items,
    Members,
    NameSet,
    Rule,
    Scalar,
    Unenforced,
    Union,
    property_rule,
)

# Returns the `referencing` resolver for the references in one schema. It is a function,
# so that a malformed `$id` matters only to a `$ref` that needs it.
_Scope = Callable[[], Any]

_UNSUPPORTED = {
    "uniqueItems",
    "contains",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
    "extends",
    "disallow",
    "divisibleBy",
}
_EXCLUSIVE_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
# `referencing` raises the built-in ones if it meets a malformed part of the schema.
_LOOKUP_ERRORS = (
    referencing.exceptions.Unresolvable,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


def read(schema: object, uncountable: frozenset[str]) -> Rule:
    """Turns a whole schema, as parsed from JSON, into one rule.

    Args:
        schema: The schema.
        uncountable: The paths at which `minProperties` is known not to be enforceable.
    """
    return _DocumentReader(schema, uncountable).read(schema, "#", None, depth=0)


class _TargetScope:
    """The scope of a reference's target. Its resolver has already applied its `$id`."""

    def __init__(self, resolver: Any) -> None:
        self._resolver = resolver

    def __call__(self) -> Any:
        return self._resolver


class _DocumentReader:
    """Reads each schema in one document once, and follows references between them.

    Attributes:
        uncountable: See `read`.
        is_old_draft: Whether the document's draft is from before 2019. Those drafts
            ignore the keywords beside a `$ref`, and have no `prefixItems`.
    """

    def __init__(self, root: object, uncountable: frozenset[str]) -> None:
        self.uncountable = uncountable
        draft = str(root.get("$schema")) if isinstance(root, dict) else ""
        self.is_old_draft = bool(re.search("draft-0[3-7]", draft))
        self._specification = referencing.jsonschema.specification_with(
            draft, default=referencing.jsonschema.DRAFT202012
        )
        # Both of these identify a schema by the `id` of its dict.
        self._rules: dict[int, Rule] = {}
        self._being_read: set[int] = set()

    def read(
        self, schema: object, path: str, outer_scope: _Scope | None, depth: int
    ) -> Rule:
        """Returns the rule for one schema.

        Args:
            schema: Any part of the document that should be a schema.
            path: Its JSON pointer, for messages.
            outer_scope: The scope of the enclosing schema, or `None` for the root.
            depth: How many schemas and references lead to it.
        """
        if isinstance(schema, bool):
            return Rule("allOf", [], path) if schema else _never("it is `false`", path)
        if not isinstance(schema, dict):
            raise malformed("The schema", path, "an object or a boolean", schema)
        if depth > size_limits.SCHEMA_NESTING:
            raise ValueError(
                f"A schema may nest at most {size_limits.SCHEMA_NESTING} others, "
                f"counting each `$ref`. Received: more at {path}"
            )
        if id(schema) not in self._rules:
            # The rule is stored while still empty, for recursive references to find.
            rule = Rule("allOf", [], path)
            self._rules[id(schema)] = rule
            self._being_read.add(id(schema))
            scope = self._scope_of(schema, outer_scope)
            rule.value.extend(_KeywordReader(self, schema, path, scope, depth).rules())
            self._being_read.remove(id(schema))
        return self._rules[id(schema)]

    def _scope_of(self, schema: dict[str, Any], outer_scope: _Scope | None) -> _Scope:
        resource = self._specification.create_resource(schema)
        if outer_scope is None:  # This registry is empty, and retrieves nothing.
            return lambda: referencing.Registry().resolver_with_root(resource)
        if isinstance(outer_scope, _TargetScope):
            return outer_scope
        return lambda: outer_scope().in_subresource(resource)

    def follow(self, reference: str, path: str, scope: _Scope, depth: int) -> Rule:
        """Returns the rule for a `$ref` in the schema at `path`."""
        try:
            target = scope().lookup(reference)
        except _LOOKUP_ERRORS:
            raise ValueError(
                f"`$ref` at {path} must point to a part of this schema; no file or "
                f"address is opened. Received: $ref={reference!r}"
            ) from None
        kind = "recursion" if id(target.contents) in self._being_read else "$ref"
        target_scope = _TargetScope(target.resolver)
        rule = self.read(target.contents, reference, target_scope, depth + 1)
        return Rule(kind, rule, path)


class _KeywordReader:
    """Reads the keywords of one schema. It ignores unknown ones, as annotations."""

    def __init__(
        self,
        document: _DocumentReader,
        schema: dict[str, Any],
        path: str,
        scope: _Scope,
        depth: int,
    ) -> None:
        self._document = document
        self._schema = schema
        self._path = path
        self._scope = scope
        self._depth = depth
        self._unenforced: list[Rule] = []

    def rules(self) -> Iterator[Rule]:
        """Yields the rules that a value must all meet."""
        for keyword, value in self._schema.items():
            check_keyword(keyword, value, self._path)
            if keyword in _UNSUPPORTED and self._restricts(keyword, value):
                self._cannot_enforce(keyword)
        rules = [*self._scalars(), *self._arrays(), *self._objects(), *self._logic()]
        if "$ref" in self._schema:
            reference = self._schema["$ref"]
            yield self._document.follow(reference, self._path, self._scope, self._depth)
            if self._document.is_old_draft and rules:
                # A validator may ignore them, so they hold but cannot be negated.
                rules = [self._rule("positive", rules)]
        yield from rules
        yield from self._unenforced

    def _cannot_enforce(self, keyword: str, reason: str = "") -> None:
        self._unenforced.append(self._rule("unenforced", Unenforced(keyword, reason)))

    def _restricts(self, keyword: str, value: object) -> bool:
        """Whether an unsupported keyword could rule out any value."""
        if keyword == "uniqueItems":
            at_most_one_item = self._schema.get("maxItems") in (0, 1)
            return value is not False and not at_most_one_item
        return not (keyword.startswith("unevaluated") and value in (True, {}))

    def _rule(self, kind: str, value: object) -> Rule:
        return Rule(kind, value, self._path)

    def _child(self, *keys: str | int) -> Rule:
        """The rule for the schema at `schema[keys[0]][keys[1]]...`."""
        child: Any = self._schema
        path = self._path
        for key in keys:
            child = child[key]
            path += "/" + str(key).replace("~", "~0").replace("/", "~1")
        return self._document.read(child, path, self._scope, self._depth + 1)

    def _can_enforce(self, keyword: str, pattern: str) -> bool:
        """Whether `pattern` has an automaton. If it has none, that is reported."""
        try:
            search_in_json(pattern, by_all_validators=True)
        except ValueError as error:
            self._cannot_enforce(keyword, str(error))
            return False
        return True

    def _scalars(self) -> Iterator[Rule]:
        """Yields the rules of the keywords that hold no further schema."""
        schema = self._schema
        if "type" in schema:
            names = schema["type"]
            names = [names] if isinstance(names, str) else names
            types = frozenset().union(*(TYPES_BY_NAME[name] for name in names))
            yield self._rule("type", types)
        if "enum" in schema:
            yield _one_of_values(schema["enum"], self._path)
        if "const" in schema:
            yield _one_of_values([schema["const"]], self._path)
        for keyword in COUNT_KEYWORDS:
            if keyword not in schema:
                continue
            if keyword == "minProperties" and self._path in self._document.uncountable:
                self._cannot_enforce(keyword, UNCOUNTABLE_REASON)
            else:
                yield self._rule(keyword, int(schema[keyword]))
        yield from self._numbers()
        yield from self._strings()

    def _numbers(self) -> Iterator[Rule]:
        schema = self._schema
        for inclusive, exclusive in _EXCLUSIVE_BOUNDS.items():
            if inclusive in schema:  # In draft 4, the exclusive keyword is a flag.
                kind = exclusive if schema.get(exclusive) is True else inclusive
                yield self._rule(kind, schema[inclusive])
            if is_bound(schema.get(exclusive)):
                yield self._rule(exclusive, schema[exclusive])
        pattern = schema.get(NUMBER_PATTERN)
        if pattern is not None and self._can_enforce(NUMBER_PATTERN, pattern):
            yield self._rule("numberPattern", pattern)
        if (step := schema.get("multipleOf")) is not None:
            # A `Decimal` is checked in decimal arithmetic, where each step is exact.
            if pattern is not None or Fraction(step) == Fraction(repr(step)):
                yield self._rule("multipleOf", step)
            else:
                reason = f"no float is exactly {step}, so validators disagree"
                self._cannot_enforce("multipleOf", reason)

    def _strings(self) -> Iterator[Rule]:
        schema = self._schema
        if "pattern" in schema and self._can_enforce("pattern", schema["pattern"]):
            yield self._rule("pattern", schema["pattern"])
        if schema.get("format") == "regex":
            self._cannot_enforce("format", "no automaton checks a regex")
        elif "format" in schema:
            yield self._rule("format", schema["format"])

    def _arrays(self) -> Iterator[Rule]:
        schema = self._schema
        if isinstance(schema.get("items"), list):  # The form of drafts before 2020.
            prefix_keyword, rest_keyword = "items", "additionalItems"
        else:
            prefix_keyword, rest_keyword = "prefixItems", "items"
        prefix_length = len(schema.get(prefix_keyword, ()))
        for index in range(prefix_length):
            rule = self._child(prefix_keyword, index)
            yield self._rule("items", Items(index, index + 1, rule))
        if rest_keyword in schema:
            # Old drafts have no `prefixItems`, so their `items` covers every item.
            covers_all = rest_keyword == "items" and self._document.is_old_draft
            start = 0 if covers_all else prefix_length
            yield self._rule("items", Items(start, None, self._child(rest_keyword)))

    def _objects(self) -> Iterator[Rule]:
        schema = self._schema
        names = tuple(schema.get("properties", ()))
        for name in names:
            yield property_rule(name, self._child("properties", name))
        patterns = tuple(
            pattern
            for pattern in schema.get("patternProperties", ())
            if self._can_enforce("patternProperties", pattern)
        )
        for pattern in patterns:
            rule = self._child("patternProperties", pattern)
            yield self._rule("members", Members(NameSet(patterns=(pattern,)), rule))
        if "additionalProperties" in schema:
            other_names = NameSet(names, patterns, inverted=True)
            rule = self._child("additionalProperties")
            others = self._rule("members", Members(other_names, rule))
            # Without one of the patterns it covers too many names to be negated.
            is_exact = len(patterns) == len(schema.get("patternProperties", ()))
            yield others if is_exact else self._rule("positive", [others])
        if "propertyNames" in schema:
            yield self._rule("propertyNames", self._child("propertyNames"))
        for name in schema.get("required", ()):
            yield self._rule("required", name)
        # OpenAPI's keyword names the tag that chooses a union's branch. The tag must be
        # there, even if the branch gives it a default.
        discriminator = schema.get("discriminator")
        tag = isinstance(discriminator, dict) and discriminator.get("propertyName")
        if isinstance(tag, str) and schema.keys() & {"anyOf", "oneOf"}:
            yield self._rule("positive", [self._rule("required", tag)])

    def _logic(self) -> Iterator[Rule]:
        schema = self._schema
        for keyword in ("allOf", "anyOf", "oneOf"):
            if keyword in schema:
                indices = range(len(schema[keyword]))
                parts = [self._child(keyword, index) for index in indices]
                yield self._rule(keyword, parts if keyword == "allOf" else Union(parts))
        if "not" in schema:
            yield self._rule("not", self._child("not"))
        if "if" in schema:
            then = [self._child("then")] if "then" in schema else []
            otherwise = [self._child("else")] if "else" in schema else []
            yield self._conditional(self._child("if"), then, otherwise)
        for keyword in DEPENDENCY_KEYWORDS:
            for name, dependency in schema.get(keyword, {}).items():
                if is_name_list(dependency):
                    then = [self._rule("required", other) for other in dependency]
                else:
                    then = [self._child(keyword, name)]
                present = [self._rule("type", {"object"}), self._rule("required", name)]
                yield self._conditional(self._rule("allOf", present), then, [])

    def _conditional(self, test: Rule, then: list[Rule], otherwise: list[Rule]) -> Rule:
        """The rule that `then` holds if `test` does, and `otherwise` if it does not."""
        if_true = self._rule("allOf", [test, *then])
        if_false = self._rule("allOf", [self._rule("not", test), *otherwise])
        return self._rule("anyOf", [if_true, if_false])


def _never(reason: str, path: str) -> Rule:
    return Rule("never", reason, path)


def _one_of_values(values: list[object], path: str) -> Rule:
    """The rule that a value equals one of `values`, for `enum` and `const`."""
    scalars = set()
    containers = []
    for value in values:
        if isinstance(value, list):
            containers.append(_equals_array(value, path))
        elif isinstance(value, dict):
            containers.append(_equals_object(value, path))
        elif isinstance(value, str | bool | None) or is_number(value):
            scalars.add(Scalar.of(value))
        else:
            raise malformed("`enum` or `const`", path, "made of finite values", value)
    enum = Rule("enum", frozenset(scalars), path)
    return Rule("anyOf", [enum, *containers], path) if containers else enum


def _equals_array(items: list[object], path: str) -> Rule:
    """A rule that only the array `items` meets."""
    rules = [
        Rule("type", {"array"}, path),
        Rule("minItems", len(items), path),
        Rule("maxItems", len(items), path),
    ]
    for index, item in enumerate(items):
        equals_item = _one_of_values([item], path)
        rules.append(Rule("items", Items(index, index + 1, equals_item), path))
    return Rule("allOf", rules, path)


def _equals_object(properties: dict[str, object], path: str) -> Rule:
    """A rule that only the object `properties` meets."""
    other_names = NameSet(tuple(properties), inverted=True)
    no_others = Members(other_names, _never("it is a constant", path))
    rules = [Rule("type", {"object"}, path), Rule("members", no_others, path)]
    rules += [Rule("required", name, path) for name in properties]
    for name, value in properties.items():
        rules.append(property_rule(name, _one_of_values([value], path)))
    return Rule("allOf", rules, path)
