"""The flags of a command that reads a file of prompts and writes JSON Lines."""

import argparse
import contextlib
import os
import sys

from keras_samplers.arguments import checks
from keras_samplers.cli.files.prompt_file import FORMATS
from keras_samplers.cli.flags.setting_flags import FlagContainer


def add(parser: argparse.ArgumentParser) -> FlagContainer:
    """Adds all the flags except `--input`, and returns their group for any more."""
    group = parser.add_argument_group("files of prompts, answered in JSON Lines")
    add = group.add_argument
    add("--output", "-o", metavar="FILE", help="where to write (default: stdout)")
    add("--input-format", choices=FORMATS, help="default: by name, or content")
    add(
        "--prompt-key",
        metavar="KEY",
        help="a field or column (default: prompt, text, messages)",
    )
    add("--batch-size", type=int, metavar="N", help="prompts at once (default: 32)")
    add("--progress", action=argparse.BooleanOptionalAction, help="shown on stderr")

    add = group.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on with an unfinished output")
    add("--overwrite", action="store_true", help="replace an existing output")
    return group


def check(args: argparse.Namespace) -> None:
    """Raises for a bad value, or for flags that do not go together."""
    checks.optional_integer("batch_size", args.batch_size, 1)
    if args.prompt_key and (args.input is None or args.input_format == "text"):
        raise ValueError("`--prompt-key` needs an `--input` in JSON, CSV or TSV.")
    if (args.resume or args.overwrite) and args.output in (None, "-"):
        raise ValueError("`--resume` and `--overwrite` need a file as `--output`.")
    with contextlib.suppress(OSError, TypeError):  # Either file may be missing.
        source = sys.stdin.fileno() if args.input == "-" else args.input
        if os.path.isfile(args.output) and os.path.samefile(source, args.output):
            raise ValueError(
                f"The output must not be the input. Received: {args.output}"
            )
