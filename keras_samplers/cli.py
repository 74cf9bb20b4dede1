"""The `keras-samplers` command.

Nothing here imports Keras before the arguments are parsed, so `--help` is instant.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from keras_samplers import __version__
from keras_samplers._flags import add_sampler_flags, make_sampler, several

DEFAULT_MODEL = "hf://distilbert/distilgpt2"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-samplers", description="Generate text with Keras 3."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    about = "Continue a prompt."
    generate = commands.add_parser("generate", help=about, description=about)
    generate.set_defaults(run=_generate)
    add = generate.add_argument
    add("prompt", metavar="PROMPT", help="the text to continue")
    add("--max-new-tokens", type=int, metavar="N", help="tokens to add (default: 256)")
    add("--max-length", type=int, metavar="N", help="the most tokens, prompt included")
    add("--stop-strings", "--stop", **several(str, "TEXT", "end the text before these"))
    add("--stream", action="store_true", help="print the text as it is generated")
    add("--strip-prompt", action="store_true", help="print only what is generated")

    about = "Write the model and its sampler to a file that runs without this package."
    export = commands.add_parser("export", help=about, description=about)
    export.set_defaults(run=_export)
    add = export.add_argument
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
    add("--quantize", choices=("int8",), help="litert: store the weights in 8 bits")

    for command in (generate, export):
        command.add_argument(
            "--model",
            default=DEFAULT_MODEL,
            help="hf://owner/model, a KerasHub preset, a folder, or a .keras file "
            "(default: %(default)s)",
        )
        add_sampler_flags(command)
    return parser


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hides what TensorFlow's native code prints when it starts or converts.

    Some of it ignores every setting, so the file descriptor itself is redirected.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(terminal, 2)
            os.close(terminal)


def _load(args: argparse.Namespace) -> Any:
    """The `Generator` that the flags describe. Bad settings fail before it loads."""
    with _quiet():
        from keras_samplers import backend

        backend.warm_up()
    sampler = make_sampler(args)
    generator = _open(args.model)
    if sampler is not None:
        draft = args.draft_model and _open(args.draft_model)
        generator.compile(sampler=sampler, draft_model=draft)
    return generator


def _open(name: str) -> Any:
    import keras

    from keras_samplers.models.generator import Generator

    if not name.endswith(".keras"):
        return Generator.from_preset(name)
    model = keras.saving.load_model(name, compile=False)
    return model if isinstance(model, Generator) else Generator(model)


def _generate(args: argparse.Namespace, output: TextIO) -> None:
    for flag, least in (("max_new_tokens", 0), ("max_length", 1)):
        if (value := getattr(args, flag)) is not None and value < least:
            raise ValueError(
                f"`{flag}` must be at least {least}. Received: {flag}={value}"
            )
    if args.stream and (args.num_return_sequences or 1) > 1:
        raise ValueError(
            "`--stream` shows one sequence. "
            f"Received: --num-return-sequences {args.num_return_sequences}"
        )
    generator = _load(args)
    answer = (generator.stream if args.stream else generator.generate)(
        args.prompt,
        args.max_length,
        max_new_tokens=args.max_new_tokens,
        stop_strings=args.stop_strings,
        strip_prompt=args.strip_prompt,
    )
    for piece in answer if args.stream else [answer]:
        output.write(piece if isinstance(piece, str) else "\n\n".join(piece))
        output.flush()
    output.write("\n")


def _export(args: argparse.Namespace, output: TextIO) -> None:
    if (args.path is None) == (args.output is None):
        raise ValueError(
            f"Give one PATH to write. Received: {[args.path, args.output]}"
        )
    path = args.path or args.output
    format = args.format or ("litert" if path.endswith(".tflite") else "tf_saved_model")
    generator = _load(args)
    print(f"Exporting to {path}, which may take minutes...", file=sys.stderr)
    with _quiet():
        generator.export(
            path,
            format,
            max_length=args.max_length,
            batch_size=args.batch_size,
            quantize=args.quantize,
        )
    print(path, file=output)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"keras-samplers: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    args = _parser().parse_args(argv)
    output = sys.stdout
    try:
        # Keras prints its progress to standard output, which is for results alone.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            args.run(args, output)
        output.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"keras-samplers: error: {error}", file=sys.stderr)
        return 1
    return 0
