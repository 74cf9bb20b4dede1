"""The flags that choose a constraint, and the same keys in a line's override."""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

import keras_samplers as ks
from keras_samplers.cli.flags import setting_flags

KINDS = ("regex", "choices", "json_schema")
_SCHEMA_OPTIONS = ("strict", "max_depth", "additional_properties")


class _AppendConstraint(argparse.Action):
    """Appends a flag's kind and value to `args.constraint_flags`, to keep the order."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        value: object,
        option_string: str | None = None,
    ) -> None:
        args.constraint_flags = [*args.constraint_flags, (self.dest, value)]


def add(parser: argparse.ArgumentParser, several: bool = False) -> None:
    """Adds the flags to a command's parser.

    Args:
        parser: The command's parser.
        several: Whether the command takes any number of constraints, which
            `for_export` then reads. Otherwise it takes one, which `from_flags` reads.
    """
    group = parser.add_argument_group("constraints on the generated text")
    action: setting_flags.FlagOptions = {}
    if several:
        parser.set_defaults(constraint_flags=[])
        action = {"action": _AppendConstraint}
        add = group.add_argument
        add(
            "--optional-constraint",
            action="store_true",
            help="let the input `constraint` choose, as it does among several",
        )
    else:
        add = group.add_mutually_exclusive_group().add_argument
    add("--regex", metavar="PATTERN", help="it matches this from end to end", **action)
    texts = setting_flags.several(str, "TEXT")
    add("--choices", help="it is one of these", **texts | action)
    add("--json-schema", metavar="FILE", help="it is JSON, valid under this", **action)

    add = group.add_argument
    switch = argparse.BooleanOptionalAction
    add("--fast-forward", action=switch, help="write forced text in its longest tokens")
    add("--strict", action=switch, help="refuse keywords that cannot be enforced")
    add("--max-depth", type=int, metavar="N", help="of recursion and free values")
    add("--additional-properties", action=switch, help="allow undeclared properties")


def from_flags(args: argparse.Namespace) -> "ks.Constraint | None":
    """The constraint of a command that takes at most one."""
    for kind in KINDS:
        if (value := getattr(args, kind)) is not None:
            return _from_flag(kind, value, args)
    return None


def for_export(
    args: argparse.Namespace,
) -> "ks.Constraint | list[ks.Constraint] | None":
    """The argument `constraint` of `export`: a list if the file is to choose."""
    constraints = [
        _from_flag(kind, value, args) for kind, value in args.constraint_flags
    ]
    if args.optional_constraint and not constraints:
        raise ValueError("`--optional-constraint` needs a constraint.")
    if args.optional_constraint or len(constraints) > 1:
        return constraints
    return constraints[0] if constraints else None


def _from_flag(kind: str, value: Any, args: argparse.Namespace) -> "ks.Constraint":
    """The constraint for one flag's value. A schema's value is the path of its file."""
    if kind == "choices" and len(value) == 1:  # One alone is no choice: `a,b` is two.
        value = value[0].split(",")
    if kind != "json_schema":
        return _constraint(kind, value, args)
    schema = Path(value).read_bytes()
    try:
        return _constraint(kind, schema, args)
    except ValueError as error:
        raise ValueError(f"{value}: {error}") from None


def from_override(
    values: dict[str, object], args: argparse.Namespace
) -> "ks.Constraint":
    """The constraint of a line whose override has these `values` for some of `KINDS`.

    There, a schema's value is the schema itself.
    """
    if len(values) > 1:
        raise ValueError(f"A line takes one constraint. Received: {', '.join(values)}")
    ((kind, value),) = values.items()
    return _constraint(kind, value, args)


def _constraint(kind: str, value: Any, args: argparse.Namespace) -> "ks.Constraint":
    fast_forward = bool(args.fast_forward)
    if kind == "regex":
        return ks.Regex(value, fast_forward=fast_forward)
    if kind == "choices":
        return ks.Choice(value, fast_forward=fast_forward)
    options = {
        name: getattr(args, name)
        for name in _SCHEMA_OPTIONS
        if getattr(args, name) is not None
    }
    return ks.JsonSchema(value, fast_forward=fast_forward, **options)


def describe(constraint: "ks.Constraint | None") -> dict[str, object]:
    """The constraint, for the settings in an output file. A schema becomes a digest."""
    if constraint is None:
        return {}
    config = constraint.get_config()
    settings = {"fast_forward": config.get("fast_forward")}
    if "schema" not in config:
        return settings | {
            "regex": config.get("pattern"),
            "choices": config.get("choices"),
        }
    text = json.dumps([config[name] for name in ("schema", *_SCHEMA_OPTIONS)])
    return settings | {"json_schema": hashlib.sha256(text.encode()).hexdigest()[:16]}
