"""`keras-samplers generate`: continues one prompt, or each prompt in a file."""

import argparse
from collections.abc import Iterable
from typing import TextIO

from keras_samplers.arguments import checks
from keras_samplers.cli import batches, loading, model_files
from keras_samplers.cli.command import Command
from keras_samplers.cli.files import fields, prompt_file, records
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.cli.files.output_file import show
from keras_samplers.cli.flags import (
    chat_flags,
    constraint_flags,
    file_flags,
    limit_flags,
    sampler_flags,
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("prompt", metavar="PROMPT", nargs="?", help="the text to continue")
    add("--input", "-i", metavar="FILE", help="lines, JSON, CSV or TSV; - is stdin")
    limit_flags.add(parser)
    add = parser.add_argument
    add("--stream", action="store_true", help="print the text as it is generated")
    add("--strip-prompt", action="store_true", help="print only what is generated")
    add = file_flags.add(parser).add_argument
    add("--scores", action="store_true", help="add scores and log-probabilities")
    add("--top-log-probs", type=int, metavar="N", help="and the N likeliest tokens")
    chat_flags.add(parser)
    sampler_flags.add(parser)
    constraint_flags.add(parser)


def run(args: argparse.Namespace, stdout: TextIO) -> None:
    limit_flags.check(args)
    # It is built first, so that a bad one fails before a model loads.
    args.constraint = constraint_flags.from_flags(args)
    _check(args)
    file_flags.check(args)
    if args.prompt is None or args.output or args.scores or args.top_log_probs:
        _answer_in_json(args, stdout)
    else:
        _answer_in_text(args, stdout)


def _check(args: argparse.Namespace) -> None:
    if args.stream and (args.num_return_sequences or 1) > 1:
        raise ValueError(
            "`--stream` shows one sequence. "
            f"Received: --num-return-sequences {args.num_return_sequences}"
        )
    if args.stream and (args.input or args.output or args.scores or args.top_log_probs):
        raise ValueError("`--stream` shows the text of one PROMPT, and no JSON.")
    checks.optional_integer("top_log_probs", args.top_log_probs, 1)
    if args.top_log_probs and model_files.is_exported(args.model):
        raise ValueError(
            f"An exported file has no `--top-log-probs`. Received: --model {args.model}"
        )


def _answer_in_text(args: argparse.Namespace, stdout: TextIO) -> None:
    generator, call_arguments = loading.load(args)
    if args.stream:
        pieces = generator.stream(args.prompt, **call_arguments)
    else:
        pieces = [generator.generate(args.prompt, **call_arguments)]
    for piece in pieces:
        # With `--num-return-sequences`, the answer is a list of texts.
        texts = [piece] if isinstance(piece, str) else piece
        if not all(isinstance(text, str) for text in texts):
            raise ValueError(
                "This model has no tokenizer for its answers. "
                f"Received: --model {args.model}"
            )
        show(stdout, "\n\n".join(texts))
    show(stdout, "\n")


def _answer_in_json(args: argparse.Namespace, stdout: TextIO) -> None:
    prompts: Iterable[Prompt]
    if args.prompt is None:
        prompts = prompt_file.read(args.input, args.input_format, args.prompt_key)
    else:
        prompts = [Prompt("PROMPT", {"prompt": args.prompt})]
    if args.top_log_probs:
        prompts = (
            Prompt(prompt.place, fields.set_aside(prompt.fields, records.TOP_FIELDS))
            for prompt in prompts
        )

    def make_job(stored_prompts: Iterable[Prompt]) -> batches.BatchJob:
        loaded = loading.load_for_prompts(args, stored_prompts)
        # It imports NumPy, which is slow.
        from keras_samplers.cli.generate_job import GenerateJob

        return GenerateJob(loaded, args)

    batches.run_job(make_job, prompts, args, stdout)


COMMAND = Command(
    name="generate",
    usage="(PROMPT | --input FILE)",
    description="Continue a prompt, or each in a file.",
    add_flags=add_flags,
    run=run,
)
