"""`keras-samplers chat`: a conversation. Only the replies go to standard output."""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import TextIO

import keras_samplers as ks
from keras_samplers.cli import loading, model_files
from keras_samplers.cli.command import Command
from keras_samplers.cli.files.output_file import show
from keras_samplers.cli.flags import constraint_flags, limit_flags, sampler_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    limit_flags.add(parser)
    sampler_flags.add(parser)
    constraint_flags.add(parser)


def run(args: argparse.Namespace, stdout: TextIO) -> None:
    limit_flags.check(args)
    # It is built first, so that a bad one fails before a model loads.
    args.constraint = constraint_flags.from_flags(args)
    if (args.num_return_sequences or 1) > 1:
        raise ValueError(
            "`chat` shows one reply. "
            f"Received: --num-return-sequences {args.num_return_sequences}"
        )
    generator, call_arguments = loading.load(args)
    if generator.chat_template is None:
        raise ValueError(
            "This model has no chat template. Use `generate`, or a model that is tuned "
            f"for instructions. Received: --model {args.model}"
        )
    if not model_files.is_exported(args.model):
        call_arguments["cache"] = ks.PromptCache()
    # The user did not ask for the cache, and a model that ignores it answers the same.
    warnings.filterwarnings("ignore", "The `PromptCache` is ignored")

    messages = []
    if args.system is not None:
        messages.append({"role": "system", "content": args.system})
    for line in _user_lines():
        message = {"role": "user", "content": line}
        try:
            pieces = generator.stream([*messages, message], **call_arguments)
        except ValueError as error:
            if not sys.stdin.isatty():
                raise
            # At a terminal, the conversation goes on without this message.
            print(f"keras-samplers: error: {error}", file=sys.stderr)
            continue
        if reply := _show_reply(pieces, stdout):
            messages += [message, {"role": "assistant", "content": reply}]


def _user_lines() -> Iterator[str]:
    """The lines of standard input that are not blank. A terminal gets a prompt sign."""
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        print("Ctrl-C ends a reply, and Ctrl-D the conversation.", file=sys.stderr)
    while True:
        if is_terminal:
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            break
        if line := line.lstrip("\ufeff").strip():
            yield line
    if is_terminal:
        print(file=sys.stderr)


def _show_reply(pieces: Iterator[str], stdout: TextIO) -> str:
    """Prints a reply as it comes, and returns as much as was shown before a Ctrl-C."""
    shown = []
    with contextlib.suppress(KeyboardInterrupt):
        for piece in pieces:
            shown.append(piece)
            show(stdout, piece)
    show(stdout, "\n")
    return "".join(shown)


COMMAND = Command(
    name="chat",
    usage="[--system TEXT]",
    description="Hold a conversation. Ctrl-C ends a reply, and Ctrl-D the "
    "conversation.",
    add_flags=add_flags,
    run=run,
    default_model="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
)
