"""Turns a row of the settings table into a flag, by the kind of its values."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from keras_samplers.settings import kinds, resolver
from keras_samplers.settings.table import Setting

# Keyword arguments of `ArgumentParser.add_argument`.
FlagOptions: TypeAlias = dict[str, Any]
# A parser or one of its groups, for which argparse has no public type.
FlagContainer: TypeAlias = Any


def add(parser: FlagContainer, rows: Mapping[str, Setting]) -> None:
    """Adds a flag for each row that has a help text."""
    for name, setting in rows.items():
        if setting.help is not None:
            parser.add_argument(resolver.flag_names([name]), **options(setting))


def options(setting: Setting) -> FlagOptions:
    """How to parse the flag of `setting`. Its range is checked later."""
    return _parsing(setting.kind) | {"help": setting.help}


def several(parse: Callable[[str], object], metavar: str) -> FlagOptions:
    """The options of a flag that takes one or more values, and may be repeated."""
    return {"type": parse, "metavar": metavar, "nargs": "+", "action": "extend"}


def _parsing(kind: kinds.Kind) -> FlagOptions:
    match kind:
        case kinds.Number():
            return {"type": float, "metavar": "X"}
        case kinds.Integer() | kinds.Seed() | kinds.TokenId():
            return {"type": int, "metavar": "N"}
        case kinds.Boolean():
            return _one_of((True, False))
        case kinds.OneOf():
            return _one_of(kind.options)
        case kinds.TokenIds():
            return several(ids, "ID")
        case kinds.TokenSequences():
            return several(ids, "ID,ID")
        case kinds.TokenBiases():
            return several(bias, "ID=X")
        case _:
            return {"type": str, "metavar": "NAME"}


def _one_of(choices: tuple[bool | str, ...]) -> FlagOptions:
    """If `True` is among the choices, the flag without a value means that."""
    words = ",".join(str(choice).lower() for choice in choices)
    parsing: FlagOptions = {"type": _word, "metavar": f"{{{words}}}"}
    if True in choices:
        parsing |= {"nargs": "?", "const": True}
    return parsing


def _word(text: str) -> bool | str:
    """`true` and `false` as booleans. The sampler checks any other word."""
    return {"true": True, "false": False}.get(text.lower(), text.lower())


# For a bad value, argparse shows the names of the next two functions.


def ids(text: str) -> list[int]:
    """Parses `1,2,3` as a list."""
    return [int(part) for part in text.replace(",", " ").split()]


def bias(text: str) -> tuple[int, float]:
    """Parses `7=-1.5` or `7:-1.5` as a token id and its bias."""
    token_id, _, value = text.replace(":", "=").partition("=")
    return int(token_id), float(value)
