"""Builds the argument parser from the list of commands."""

import argparse
import os

from keras_samplers import __version__
from keras_samplers.cli.commands import COMMANDS


def make_parser() -> argparse.ArgumentParser:
    """The parser, whose result has the chosen `Command` as its `command`."""
    parser = argparse.ArgumentParser(
        prog="keras-samplers", description="Generate text with Keras 3."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        subparser = subparsers.add_parser(
            command.name,
            usage=f"%(prog)s {command.usage} [options]",
            help=command.description,
            description=command.description,
            # An abbreviation would break as soon as another flag began the same way.
            allow_abbrev=False,
        )
        subparser.set_defaults(command=command)
        _add_model_flags(subparser, command.default_model)
        command.add_flags(subparser)
    return parser


def _add_model_flags(parser: argparse.ArgumentParser, default_model: str) -> None:
    parser.add_argument(
        "--model",
        default=default_model,
        help="hf://owner/model, a KerasHub preset, a folder, or a .keras or "
        ".tflite file (default: %(default)s)",
    )
    parser.add_argument(
        "--compilation-cache",
        action=argparse.BooleanOptionalAction,
        default=os.environ.get("KERAS_SAMPLERS_COMPILATION_CACHE") != "0",
        help="keep compiled programs in the user's cache folder",
    )
