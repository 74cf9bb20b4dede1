"""`keras-samplers score`: the log-probability of continuations after their prompts."""

import argparse
from collections.abc import Iterable
from typing import TextIO

from keras_samplers.cli import batches, loading, model_files, score_job
from keras_samplers.cli.command import Command
from keras_samplers.cli.files import prompt_file
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.cli.files.output_file import show
from keras_samplers.cli.flags import file_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("prompt", metavar="PROMPT", nargs="?", help="the text that comes first")
    add("--input", "-i", metavar="FILE", help="pairs in JSON, CSV or TSV; - is stdin")
    add = parser.add_argument
    add("continuations", metavar="CONTINUATION", nargs="*", help="a text to follow it")
    add("--per-token", action="store_true", help="add each token's log-probability")
    file_flags.add(parser).add_argument(
        "--continuation-key",
        metavar="KEY",
        help="a field or column (default: continuation, completion)",
    )


def run(args: argparse.Namespace, stdout: TextIO) -> None:
    file_flags.check(args)
    if model_files.is_exported(args.model):
        raise ValueError(
            "An exported file only generates; score with the model that it was made "
            f"from. Received: --model {args.model}"
        )
    if args.prompt is not None and not args.continuations:
        raise ValueError("Give at least one CONTINUATION after the PROMPT.")
    if args.prompt is None or args.output or args.per_token:
        _score_in_json(args, stdout)
        return
    generator = loading.load_without_sampler(args)
    scores = generator.score(
        args.prompt, args.continuations, batch_size=args.batch_size
    )
    for score in scores:
        show(stdout, f"{score:.5f}\n")


def _score_in_json(args: argparse.Namespace, stdout: TextIO) -> None:
    pairs: Iterable[Prompt]
    if args.prompt is None:
        prompts = prompt_file.read(args.input, args.input_format, args.prompt_key)
        pairs = score_job.with_continuations(prompts, args.continuation_key)
    else:
        pairs = [
            Prompt(
                f"CONTINUATION {number}",
                {"prompt": args.prompt, score_job.CONTINUATION: continuation},
            )
            for number, continuation in enumerate(args.continuations, 1)
        ]

    def make_job(_: Iterable[Prompt]) -> batches.BatchJob:
        return score_job.ScoreJob(loading.load_without_sampler(args), args)

    batches.run_job(make_job, pairs, args, stdout)


COMMAND = Command(
    name="score",
    usage="(PROMPT CONTINUATION... | --input FILE)",
    description="Give the log-probability of a continuation, or of each in a file.",
    add_flags=add_flags,
    run=run,
)
