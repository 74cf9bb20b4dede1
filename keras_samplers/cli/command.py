"""The commands, their flags, and the exit status."""

import argparse
import contextlib
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from keras_samplers import __version__, _checks, _native_logs
from keras_samplers.cli import (
    chat,
    constraint_flags,
    loading,
    output_file,
    prompt_file,
    waits,
)
from keras_samplers.cli.flags import add_sampler_flags, several
from keras_samplers.cli.prompt_file import Prompt

DEFAULT_MODEL = "hf://distilbert/distilgpt2"
CHAT_MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
_EXPECTED = (ImportError, MemoryError, OSError, RuntimeError, TypeError, ValueError)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-samplers", description="Generate text with Keras 3."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, usage, add_flags, run in (
        ("generate", "(PROMPT | --input FILE)", _add_generate_flags, _generate),
        ("chat", "[--system TEXT]", _add_chat_flags, _chat),
        ("export", "PATH --max-length N", _add_export_flags, _export),
    ):
        # An abbreviation would break as soon as another flag began the same way.
        command = commands.add_parser(
            name,
            usage=f"%(prog)s {usage} [options]",
            help=run.__doc__,
            description=run.__doc__,
            allow_abbrev=False,
        )
        command.set_defaults(run=run)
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
        add_sampler_flags(command)
        constraint_flags.add(command, several=name == "export")
    return parser


def _add_generate_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("prompt", metavar="PROMPT", nargs="?", help="the text to continue")
    add("--input", "-i", metavar="FILE", help="a prompt on each line; - is stdin")

    _add_limit_flags(parser)
    add = parser.add_argument
    add("--stream", action="store_true", help="print the text as it is generated")
    add("--strip-prompt", action="store_true", help="print only what is generated")

    files = parser.add_argument_group("files of prompts, answered in JSON Lines")
    add = files.add_argument
    add("--output", "-o", metavar="FILE", help="where to write (default: stdout)")
    add(
        "--input-format", choices=("text", "jsonl"), help="default: by name, or content"
    )
    add(
        "--prompt-key",
        metavar="KEY",
        help="a JSON field (default: prompt, text, messages)",
    )
    add("--scores", action="store_true", help="add scores and log-probabilities")
    add("--batch-size", type=int, metavar="N", help="prompts at once (default: 32)")
    add("--progress", action=argparse.BooleanOptionalAction, help="shown on stderr")

    add = files.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on with an unfinished output")
    add("--overwrite", action="store_true", help="replace an existing output")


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


def _generate(args: argparse.Namespace, output: TextIO) -> None:
    """Continue a prompt, or each in a file."""
    _check_generate(args)
    if args.prompt is None or args.output or args.scores:
        _answer_in_json(args, output)
        return
    generator, arguments = loading.load(args)
    answer = (generator.stream if args.stream else generator.generate)(
        args.prompt, **arguments
    )
    for piece in answer if args.stream else [answer]:
        output.write(piece if isinstance(piece, str) else "\n\n".join(piece))
        output.flush()
    output.write("\n")


def _chat(args: argparse.Namespace, output: TextIO) -> None:
    """Hold a conversation. Ctrl-C ends a reply, and Ctrl-D the conversation."""
    _check_limits(args)
    if (args.num_return_sequences or 1) > 1:
        raise ValueError(
            "`chat` shows one reply. "
            f"Received: --num-return-sequences {args.num_return_sequences}"
        )
    chat.converse(*loading.load(args), args, output)


def _check_limits(args: argparse.Namespace) -> None:
    """Also builds the constraint, so that a bad one fails before a model loads."""
    for flag, least in (("max_new_tokens", 0), ("max_length", 1), ("batch_size", 1)):
        _checks.optional_integer(flag, getattr(args, flag, None), least)
    _checks.stop_strings(args.stop_strings)
    args.constraint = constraint_flags.from_flags(args)


def _check_generate(args: argparse.Namespace) -> None:
    _check_limits(args)
    if args.stream and (args.num_return_sequences or 1) > 1:
        raise ValueError(
            "`--stream` shows one sequence. "
            f"Received: --num-return-sequences {args.num_return_sequences}"
        )
    if args.stream and (args.input or args.output or args.scores):
        raise ValueError("`--stream` shows the text of one PROMPT, and no JSON.")
    if args.prompt_key and (args.input is None or args.input_format == "text"):
        raise ValueError("`--prompt-key` needs an `--input` in JSON Lines.")
    if (args.resume or args.overwrite) and args.output in (None, "-"):
        raise ValueError("`--resume` and `--overwrite` need a file as `--output`.")
    with contextlib.suppress(OSError, TypeError):  # Either may be missing.
        source = sys.stdin.fileno() if args.input == "-" else args.input
        if os.path.isfile(args.output) and os.path.samefile(source, args.output):
            raise ValueError(
                f"The output must not be the input. Received: {args.output}"
            )


def _answer_in_json(args: argparse.Namespace, stream: TextIO) -> None:
    """The input and the output are checked before the model loads."""
    given: Iterable[Prompt] = [Prompt("PROMPT", {"prompt": args.prompt})]
    if args.prompt is None:
        given = prompt_file.read(args.input, args.input_format, args.prompt_key)
    with contextlib.ExitStack() as stack:
        prompts = stack.enter_context(contextlib.closing(prompt_file.Prompts(given)))
        if args.output in (None, "-"):
            output, in_view = output_file.Output(stream.buffer), stream.isatty()
        else:
            file = output_file.opened(args.output, prompts, args.resume, args.overwrite)
            output, in_view = stack.enter_context(file), False
        loaded = loading.load_for(args, prompts)
        from keras_samplers.cli.job import Job

        shown = not in_view if args.progress is None else args.progress
        Job(loaded, args).run(prompts, output, shown)


def _export(args: argparse.Namespace, output: TextIO) -> None:
    """Write the model and its sampler to a file that runs without this package."""
    if (args.path is None) == (args.output is None):
        raise ValueError(
            f"Give one PATH to write. Received: {[args.path, args.output]}"
        )
    path = args.path or args.output
    format = args.format or ("litert" if path.endswith(".tflite") else "tf_saved_model")
    if loading.is_exported(args.model):
        raise ValueError(
            f"This file is exported already. Received: --model {args.model}"
        )
    constraints = constraint_flags.for_export(args)
    generator, _ = loading.load(args)
    _native_logs.hide_at_exit()
    with loading.quiet():
        generator.export(
            path,
            format,
            max_length=args.max_length,
            batch_size=args.batch_size,
            quantize=args.quantize,
            runtime_settings=args.runtime_settings,
            constraint=constraints,
            target=args.target,
        )
    print(path, file=output)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"keras-samplers: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    args = make_parser().parse_args(argv)
    output = sys.stdout
    try:
        # Keras prints its progress to standard output, which is for results alone.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            with waits.shown(getattr(args, "progress", None) is not False):
                args.run(args, output)
        output.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        return 141
    except KeyboardInterrupt:
        if getattr(args, "input", None) and args.output:
            print("\nkeras-samplers: stopped; `--resume` goes on.", file=sys.stderr)
        return 130
    except _EXPECTED as error:
        print(f"keras-samplers: error: {error}", file=sys.stderr)
        return 1
    return 0
