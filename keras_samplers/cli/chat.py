"""An interactive conversation. Only the replies go to standard output."""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

import keras_samplers as ks
from keras_samplers.cli.files.output_file import show
from keras_samplers.cli.loading import is_exported


def converse(
    generator: Any, arguments: dict[str, Any], args: argparse.Namespace, output: TextIO
) -> None:
    if generator.chat_template is None:
        raise ValueError(
            "This model has no chat template. Use `generate`, or a model that is tuned "
            f"for instructions. Received: --model {args.model}"
        )
    # The user did not ask for the cache, and a model that ignores it answers the same.
    warnings.filterwarnings("ignore", "The `PromptCache` is ignored")
    messages = (
        [] if args.system is None else [{"role": "system", "content": args.system}]
    )
    if not is_exported(args.model):
        arguments = arguments | {"cache": ks.PromptCache()}
    for line in _lines():
        message = {"role": "user", "content": line}
        try:
            pieces = generator.stream([*messages, message], **arguments)
        except ValueError as error:
            if not sys.stdin.isatty():
                raise
            print(f"keras-samplers: error: {error}", file=sys.stderr)
            continue
        if reply := _show(pieces, output):
            messages += [message, {"role": "assistant", "content": reply}]


def _lines() -> Iterator[str]:
    """Those that are not blank, until the input ends."""
    typed = sys.stdin.isatty()
    if typed:
        print("Ctrl-C ends a reply, and Ctrl-D the conversation.", file=sys.stderr)
    while True:
        if typed:
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            print(end="\n" * typed, file=sys.stderr)
            return
        if line := line.lstrip("\ufeff").strip():
            yield line


def _show(pieces: Iterator[str], output: TextIO) -> str:
    """Prints a reply as it comes, and returns as much of it as was shown."""
    shown = []
    with contextlib.suppress(KeyboardInterrupt):
        for piece in pieces:
            shown.append(piece)
            show(output, piece)
    show(output, "\n")
    return "".join(shown)
