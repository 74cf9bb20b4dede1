"""`--sampler`, `--draft-model`, and a flag for each setting in the settings table."""

import argparse

from keras_samplers.cli.flags import setting_flags
from keras_samplers.settings import kinds
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import SAMPLERS, SETTINGS

SETTINGS_WITH_FLAGS = [name for name, row in SETTINGS.items() if row.help is not None]


def add(parser: argparse.ArgumentParser, default: str = "top_k") -> None:
    """Adds the flags to a command's parser. `default` is only for the help text."""
    group = parser.add_argument_group("sampler")
    group.add_argument(
        "--sampler",
        metavar="NAME",
        help=f"{', '.join(SAMPLERS)}, or model for the checkpoint's own (default: "
        f"{default}, or the first that takes the flags)",
    )
    group.add_argument(
        "--draft-model", metavar="MODEL", help="for the speculative sampler; as --model"
    )
    setting_flags.add(group, SETTINGS)


def values(args: argparse.Namespace) -> Values:
    """The value of each setting whose flag was given, as a sampler takes it."""
    settings = {}
    for name in SETTINGS_WITH_FLAGS:
        value = getattr(args, name)
        if value is None:
            continue
        if isinstance(SETTINGS[name].kind, kinds.TokenIds):  # `1,2 3` is one list.
            value = [token_id for part in value for token_id in part]
        settings[name] = value
    return settings
