"""The flags that say where a text ends: the limits on length, and stop strings."""

import argparse

from keras_samplers.arguments import checks
from keras_samplers.cli.flags import setting_flags
from keras_samplers.settings import resolver
from keras_samplers.settings.table import LIMITS


def add(parser: argparse.ArgumentParser) -> None:
    """Adds the flags to a command's parser."""
    setting_flags.add(parser, LIMITS)
    parser.add_argument(
        "--stop-strings",
        "--stop",
        help="end the text before these",
        **setting_flags.several(str, "TEXT"),
    )


def check(args: argparse.Namespace) -> None:
    """Raises for a bad value, so that it fails before a model loads."""
    resolver.check_limits(vars(args))
    checks.stop_strings(args.stop_strings)
