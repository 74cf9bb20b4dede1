"""The commands and their flags."""

import argparse
import os
from typing import Any

from keras_samplers import __version__
from keras_samplers.cli import constraint_flags
from keras_samplers.cli.files.prompt_file import FORMATS
from keras_samplers.cli.flags import add_sampler_flags, several

DEFAULT_MODEL = "hf://distilbert/distilgpt2"
CHAT_MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
_ABOUT = {
    "generate": "Continue a prompt, or each in a file.",
    "chat": "Hold a conversation. Ctrl-C ends a reply, and Ctrl-D the conversation.",
    "score": "Give the log-probability of a continuation, or of each in a file.",
    "export": "Write the model and its sampler to a file that runs on its own.",
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-samplers", description="Generate text with Keras 3."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, usage, add_flags in (
        ("generate", "(PROMPT | --input FILE)", _add_generate_flags),
        ("chat", "[--system TEXT]", _add_chat_flags),
        ("score", "(PROMPT CONTINUATION... | --input FILE)", _add_score_flags),
        ("export", "PATH --max-length N", _add_export_flags),
    ):
        # An abbreviation would break as soon as another flag began the same way.
        command = commands.add_parser(
            name,
            usage=f"%(prog)s {usage} [options]",
            help=_ABOUT[name],
            description=_ABOUT[name],
            allow_abbrev=False,
        )
        command.set_defaults(command=name)
        command.add_argument(
            "--model",
            default=CHAT_MODEL if name == "chat" else DEFAULT_MODEL,
            help="hf://owner/model, a KerasHub preset, a folder, or a .keras or "
            ".tflite file (default: %(default)s)",
        )
        command.add_argument(
            "--compilation-cache",
            action=argparse.BooleanOptionalAction,
            default=os.environ.get("KERAS_SAMPLERS_COMPILATION_CACHE") != "0",
            help="keep compiled programs in the user's cache folder",
        )
        add_flags(command)
        if name != "score":
            add_sampler_flags(command)
            constraint_flags.add(command, several=name == "export")
    return parser


def _add_generate_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("prompt", metavar="PROMPT", nargs="?", help="the text to continue")
    add("--input", "-i", metavar="FILE", help="lines, JSON, CSV or TSV; - is stdin")

    _add_limit_flags(parser)
    add = parser.add_argument
    add("--stream", action="store_true", help="print the text as it is generated")
    add("--strip-prompt", action="store_true", help="print only what is generated")
    add = _add_file_flags(parser).add_argument
    add("--scores", action="store_true", help="add scores and log-probabilities")
    add("--top-log-probs", type=int, metavar="N", help="and the N likeliest tokens")


def _add_score_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("prompt", metavar="PROMPT", nargs="?", help="the text that comes first")
    add("--input", "-i", metavar="FILE", help="pairs in JSON, CSV or TSV; - is stdin")
    add = parser.add_argument
    add("continuations", metavar="CONTINUATION", nargs="*", help="with its first space")
    add("--per-token", action="store_true", help="add each token's log-probability")
    _add_file_flags(parser).add_argument(
        "--continuation-key",
        metavar="KEY",
        help="a field or column (default: continuation, completion)",
    )


def _add_file_flags(parser: argparse.ArgumentParser) -> Any:
    files = parser.add_argument_group("files of prompts, answered in JSON Lines")
    add = files.add_argument
    add("--output", "-o", metavar="FILE", help="where to write (default: stdout)")
    add("--input-format", choices=FORMATS, help="default: by name, or content")
    add(
        "--prompt-key",
        metavar="KEY",
        help="a field or column (default: prompt, text, messages)",
    )
    add("--batch-size", type=int, metavar="N", help="prompts at once (default: 32)")
    add("--progress", action=argparse.BooleanOptionalAction, help="shown on stderr")

    add = files.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on with an unfinished output")
    add("--overwrite", action="store_true", help="replace an existing output")
    return files


def _add_limit_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--max-new-tokens", type=int, metavar="N", help="tokens to add (default: 256)")
    add("--max-length", type=int, metavar="N", help="the most tokens, prompt included")
    add("--stop-strings", "--stop", **several(str, "TEXT", "end the text before these"))


def _add_chat_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    _add_limit_flags(parser)


def _add_export_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", nargs="?", help="the file or folder to write")
    add("--output", "-o", metavar="PATH", help="the same, as a flag")
    add(
        "--format",
        choices=("litert", "tf_saved_model"),
        help="default: litert if PATH ends in .tflite",
    )
    add(
        "--max-length",
        type=int,
        metavar="N",
        required=True,
        help="the most tokens, prompt included",
    )
    add("--batch-size", type=int, metavar="N", help="rows in a call (default: any)")
    add("--quantize", choices=("int8", "int4"), help="litert: the bits of a weight")
    add("--target", choices=("web",), help="litert: a file for LiteRT.js")
    add(
        "--runtime-settings",
        action="store_true",
        help="take the limit, the cuts and the penalties as inputs",
    )
