"""`main`: runs one command, and turns its warnings and errors into single lines."""

import contextlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import TextIO

from keras_samplers.cli import waits
from keras_samplers.cli.files import failures
from keras_samplers.cli.parser import make_parser

# The exit statuses that a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command that `argv` names, and returns its exit status."""
    args = make_parser().parse_args(argv)
    stdout = sys.stdout
    try:
        # Keras prints its progress to standard output, which is for results alone.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            with waits.shown(getattr(args, "progress", None) is not False):
                status = args.command.run(args, stdout)
    except BrokenPipeError:
        _discard_unwritten(stdout)
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        if getattr(args, "input", None) and args.output:
            print("\nkeras-samplers: stopped; `--resume` goes on.", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        print(f"keras-samplers: error: {failures.one_line(error)}", file=sys.stderr)
        try:
            stdout.flush()
        except OSError:
            _discard_unwritten(stdout)
        return 1
    return status or 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"keras-samplers: warning: {message}", file=sys.stderr)


def _discard_unwritten(stdout: TextIO) -> None:
    """Points a broken `stdout` at the null device.

    Otherwise Python would try once more to flush it, and complain as it exits.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
