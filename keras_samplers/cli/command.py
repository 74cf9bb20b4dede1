"""`Command`: what each module in `commands/` defines."""

import argparse
import dataclasses
from collections.abc import Callable
from typing import TextIO


@dataclasses.dataclass(frozen=True)
class Command:
    """A subcommand of `keras-samplers`.

    Attributes:
        name: What the user types.
        usage: Its main arguments, for the first line of `--help`.
        description: One line on what it does.
        add_flags: Adds its arguments to its parser, which already has `--model` and
            `--compilation-cache`.
        run: Takes the parsed arguments and standard output, and does the work. Only
            the result goes to that stream, and `print` goes to standard error. An
            error that it raises is shown as one line, with the exit status 1. If it
            has shown errors itself and gone on, it returns the exit status.
        default_model: The default of `--model`.
    """

    name: str
    usage: str
    description: str
    add_flags: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace, TextIO], int | None]
    default_model: str = "hf://distilbert/distilgpt2"
