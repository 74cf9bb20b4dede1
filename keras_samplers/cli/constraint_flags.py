"""The flags that choose a constraint, and their like in a line's override."""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

import keras_samplers as ks
from keras_samplers.cli import flags

KINDS = ("regex", "choices", "json_schema")
_SCHEMA_OPTIONS = ("strict", "max_depth", "additional_properties")


class _Listed(argparse.Action):
    def __call__(self, _: Any, args: Any, value: Any, __: Any = None) -> None:
        args.listed = [*args.listed, {self.dest: value}]


def add(parser: argparse.ArgumentParser, several: bool) -> None:
    """With `several`, the constraints of all flags are kept in order, as `listed`."""
    group = parser.add_argument_group("constraints on the generated text")
    add: Any = group.add_mutually_exclusive_group().add_argument
    own: dict[str, Any] = {}
    if several:
        add, own = group.add_argument, {"action": _Listed}
        parser.set_defaults(listed=[])
        about = "let the input `constraint` choose, as it does among several"
        add("--optional-constraint", action="store_true", help=about)
    add("--regex", metavar="PATTERN", help="it matches this from end to end", **own)
    add("--choices", **flags.several(str, "TEXT", "it is one of these") | own)
    add("--json-schema", metavar="FILE", help="it is JSON, valid under this", **own)
    add, switch = group.add_argument, argparse.BooleanOptionalAction
    add("--strict", action=switch, help="refuse keywords that cannot be enforced")
    add("--max-depth", type=int, metavar="N", help="of recursion and free values")
    add("--additional-properties", action=switch, help="allow undeclared properties")


def _schema_options(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in _SCHEMA_OPTIONS}
    return {name: value for name, value in given.items() if value is not None}


def from_flags(args: argparse.Namespace) -> "ks.Constraint | None":
    if args.json_schema is not None:
        schema = Path(args.json_schema).read_bytes()
        try:
            return ks.JsonSchema(schema, **_schema_options(args))
        except ValueError as error:
            raise ValueError(f"{args.json_schema}: {error}") from None
    if args.choices is not None:  # One alone is no choice, so `a,b` is two.
        listed = args.choices[0].split(",") if len(args.choices) == 1 else args.choices
        return ks.Choice(listed)
    return None if args.regex is None else ks.Regex(args.regex)


def for_export(args: argparse.Namespace) -> Any:
    """The argument `constraint` of `export`."""
    found = [from_flags(argparse.Namespace(**vars(args) | x)) for x in args.listed]
    if args.optional_constraint and not found:
        raise ValueError("`--optional-constraint` needs a constraint.")
    return (
        found if len(found) > 1 or args.optional_constraint else next(iter(found), None)
    )


def from_override(given: dict[str, Any], args: argparse.Namespace) -> "ks.Constraint":
    """`given` has some of `KINDS`. A schema stands in the line itself."""
    if len(given) > 1:
        raise ValueError(f"A line takes one constraint. Received: {', '.join(given)}")
    ((kind, value),) = given.items()
    if kind == "json_schema":
        return ks.JsonSchema(value, **_schema_options(args))
    return ks.Regex(value) if kind == "regex" else ks.Choice(value)


def describe(constraint: "ks.Constraint | None") -> dict[str, Any]:
    """For the settings of an output file. A schema is known by a digest."""
    if constraint is None:
        return {}
    config = constraint.get_config()
    if "schema" not in config:
        return {"regex": config.get("pattern"), "choices": config.get("choices")}
    text = json.dumps([config[name] for name in ("schema", *_SCHEMA_OPTIONS)])
    return {"json_schema": hashlib.sha256(text.encode()).hexdigest()[:16]}
