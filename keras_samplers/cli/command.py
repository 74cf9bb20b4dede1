"""Runs each command, and gives the exit status."""

import argparse
import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

from keras_samplers import _checks, _native_logs
from keras_samplers.cli import chat, constraint_flags, loading, score, waits
from keras_samplers.cli.batches import BatchJob
from keras_samplers.cli.files import failures, output_file, prompt_file, records
from keras_samplers.cli.files.fields import Prompt, set_aside
from keras_samplers.cli.files.output_file import show
from keras_samplers.cli.parser import make_parser


def _generate(args: argparse.Namespace, output: TextIO) -> None:
    _check_generate(args)
    if args.prompt is None or args.output or args.scores or args.top_log_probs:
        _answer_in_json(args, output)
        return
    generator, arguments = loading.load(args)
    answer = (generator.stream if args.stream else generator.generate)(
        args.prompt, **arguments
    )
    for piece in answer if args.stream else [answer]:
        show(output, piece if isinstance(piece, str) else "\n\n".join(piece))
    show(output, "\n")


def _chat(args: argparse.Namespace, output: TextIO) -> None:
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
    if args.stream and (args.input or args.output or args.scores or args.top_log_probs):
        raise ValueError("`--stream` shows the text of one PROMPT, and no JSON.")
    _checks.optional_integer("top_log_probs", args.top_log_probs, 1)
    if args.top_log_probs and loading.is_exported(args.model):
        raise ValueError(
            f"An exported file has no `--top-log-probs`. Received: --model {args.model}"
        )
    _check_files(args)


def _check_files(args: argparse.Namespace) -> None:
    if args.prompt_key and (args.input is None or args.input_format == "text"):
        raise ValueError("`--prompt-key` needs an `--input` in JSON, CSV or TSV.")
    if (args.resume or args.overwrite) and args.output in (None, "-"):
        raise ValueError("`--resume` and `--overwrite` need a file as `--output`.")
    with contextlib.suppress(OSError, TypeError):  # Either may be missing.
        source = sys.stdin.fileno() if args.input == "-" else args.input
        if os.path.isfile(args.output) and os.path.samefile(source, args.output):
            raise ValueError(
                f"The output must not be the input. Received: {args.output}"
            )


def _score(args: argparse.Namespace, output: TextIO) -> None:
    _checks.optional_integer("batch_size", args.batch_size, 1)
    _check_files(args)
    if loading.is_exported(args.model):
        raise ValueError(
            "An exported file only generates; score with the model that it was made "
            f"from. Received: --model {args.model}"
        )
    given: Iterable[Prompt] = [
        Prompt(f"CONTINUATION {i}", {"prompt": args.prompt, score.FIELD: text})
        for i, text in enumerate(args.continuations, 1)
    ]
    if args.prompt is None:
        pairs = prompt_file.read(args.input, args.input_format, args.prompt_key)
        given = score.with_continuations(pairs, args.continuation_key)
    elif not given:
        raise ValueError("Give at least one CONTINUATION after the PROMPT.")
    if args.prompt is None or args.output or args.per_token:
        _run(
            args,
            output,
            given,
            lambda _: score.ScoreJob(loading.load_alone(args), args),
        )
        return
    generator = loading.load_alone(args)
    for x in generator.score(
        args.prompt, args.continuations, batch_size=args.batch_size
    ):
        show(output, f"{x:.5f}\n")


def _answer_in_json(args: argparse.Namespace, stream: TextIO) -> None:
    given: Iterable[Prompt] = [Prompt("PROMPT", {"prompt": args.prompt})]
    if args.prompt is None:
        given = prompt_file.read(args.input, args.input_format, args.prompt_key)
    if args.top_log_probs:
        given = (Prompt(x.place, set_aside(x.fields, records.TOP)) for x in given)

    def job(prompts: prompt_file.Prompts) -> BatchJob:
        loaded = loading.load_for(args, prompts)
        from keras_samplers.cli.job import Job

        return Job(loaded, args)

    _run(args, stream, given, job)


def _run(
    args: argparse.Namespace,
    stream: TextIO,
    given: Iterable[Prompt],
    job: Callable[[prompt_file.Prompts], BatchJob],
) -> None:
    """The input and the output are checked before `job` loads the model."""
    with contextlib.ExitStack() as stack:
        prompts = stack.enter_context(contextlib.closing(prompt_file.Prompts(given)))
        if args.output in (None, "-"):
            output, in_view = output_file.Output(stream.buffer), stream.isatty()
        else:
            file = output_file.opened(args.output, prompts, args.resume, args.overwrite)
            output, in_view = stack.enter_context(file), False
        shown = not in_view if args.progress is None else args.progress
        job(prompts).run(prompts, output, shown)


def _export(args: argparse.Namespace, output: TextIO) -> None:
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
    show(output, f"{path}\n")


_COMMANDS = {"generate": _generate, "chat": _chat, "score": _score, "export": _export}


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"keras-samplers: warning: {message}", file=sys.stderr)


def _abandon(output: TextIO) -> None:
    """Or Python would try once more to flush it, and complain as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    args = make_parser().parse_args(argv)
    output = sys.stdout
    try:
        # Keras prints its progress to standard output, which is for results alone.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            with waits.shown(getattr(args, "progress", None) is not False):
                _COMMANDS[args.command](args, output)
    except BrokenPipeError:
        _abandon(output)
        return 141
    except KeyboardInterrupt:
        if getattr(args, "input", None) and args.output:
            print("\nkeras-samplers: stopped; `--resume` goes on.", file=sys.stderr)
        return 130
    except Exception as error:
        print(f"keras-samplers: error: {failures.cause(error)}", file=sys.stderr)
        try:
            output.flush()
        except OSError:
            _abandon(output)
        return 1
    return 0
