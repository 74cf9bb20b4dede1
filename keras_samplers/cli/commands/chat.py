"""`keras-samplers chat`: a conversation. Only the replies go to standard output."""

import argparse
import warnings
from typing import TextIO

import keras_samplers as ks
from keras_samplers.cli import loading
from keras_samplers.cli.command import Command
from keras_samplers.cli.conversation import Conversation
from keras_samplers.cli.flags import (
    chat_flags,
    constraint_flags,
    limit_flags,
    sampler_flags,
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    chat_flags.add(parser, ("tools", "tool_choice", "chat_template_kwargs"))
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
    call_arguments["cache"] = ks.PromptCache()
    # The user did not ask for the cache, and a model that ignores it answers the same.
    warnings.filterwarnings("ignore", "The `PromptCache` is ignored")

    conversation = Conversation(generator, call_arguments, stdout)
    if args.system is not None:
        conversation.messages.append({"role": "system", "content": args.system})
    conversation.hold()


COMMAND = Command(
    name="chat",
    usage="[--system TEXT] [--tools FILE]",
    description="Hold a conversation. Ctrl-C ends a reply, and Ctrl-D the "
    "conversation.",
    add_flags=add_flags,
    run=run,
    default_model="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
)
