"""`keras-samplers export`: writes a model and its sampler to a file."""

import argparse
from typing import TextIO

import keras_samplers as ks
from keras_samplers.cli import loading, model_files, sampler_choice
from keras_samplers.cli.command import Command
from keras_samplers.cli.files import prompt_file
from keras_samplers.cli.files.output_file import show
from keras_samplers.cli.flags import (
    chat_flags,
    constraint_flags,
    sampler_flags,
    setting_flags,
)
from keras_samplers.process import native_logs
from keras_samplers.settings.table import LIMITS


def _shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be sizes with commas, such as 64,64,3. Received: {text!r}"
        ) from None


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", nargs="?", help="the file or folder to write")
    add("--output", "-o", metavar="PATH", help="the same, as a flag")
    add(
        "--format",
        choices=("litert", "tf_saved_model"),
        help="default: litert if PATH ends in .tflite",
    )
    add("--max-length", required=True, **setting_flags.options(LIMITS["max_length"]))
    add("--batch-size", type=int, metavar="N", help="rows in a call (default: any)")
    add(
        "--source-shape",
        type=_shape,
        metavar="N[,N...]",
        help="an encoder-decoder: the shape of one source, or its most tokens",
    )
    add("--quantize", choices=("int8", "int4"), help="litert: the bits of a weight")
    rounding = parser.add_mutually_exclusive_group().add_argument
    rounding(
        "--calibration",
        metavar="FILE",
        help="int4: a file of prompts to learn the rounding from (default: the "
        "model's own samples)",
    )
    rounding(
        "--no-calibration",
        action="store_true",
        help="int4: round plainly, which is quicker and less exact",
    )
    add("--input-format", choices=prompt_file.FORMATS, help="that of --calibration")
    add("--prompt-key", metavar="KEY", help="the field or column of --calibration")
    add("--target", choices=("web",), help="litert: a file for LiteRT.js")
    add("--text-output", action="store_true", help="also give the text, as UTF-8")
    add(
        "--prompt-cache",
        action="store_true",
        help="let a chat read only what is new at each turn",
    )
    add(
        "--runtime-settings",
        action="store_true",
        help="take the limit, the cuts and the penalties as inputs",
    )
    chat_flags.add(parser, ("tools", "tool_choice"))
    sampler_flags.add(parser)
    constraint_flags.add(parser, several=True)


def run(args: argparse.Namespace, stdout: TextIO) -> None:
    if (args.path is None) == (args.output is None):
        raise ValueError(
            f"Give one PATH to write. Received: {[args.path, args.output]}"
        )
    path = args.path or args.output
    default_format = "litert" if path.endswith(".tflite") else "tf_saved_model"
    if model_files.is_exported(args.model):
        raise ValueError(
            f"This file is exported already. Received: --model {args.model}"
        )
    constraints = constraint_flags.for_export(args)
    calibration = _calibration(args)
    generator, call_arguments = loading.load(args)
    # The only checkpoint that gives such a model is Whisper, which is not for top-k.
    is_whisper = isinstance(generator.model, ks.EncoderDecoder)
    if is_whisper and loading.keeps_checkpoint_sampler(args):
        generator.sampler = "model"
        generator.sampler = sampler_choice.amend_checkpoint_sampler(
            generator.sampler, sampler_flags.values(args)
        )
    native_logs.hide_at_exit()
    with loading.quiet():
        generator.export(
            path,
            args.format or default_format,
            max_length=args.max_length,
            batch_size=args.batch_size,
            quantize=args.quantize,
            runtime_settings=args.runtime_settings,
            constraint=constraints,
            target=args.target,
            source_shape=args.source_shape,
            tools=call_arguments.get("tools"),
            tool_choice=args.tool_choice,
            text_output=args.text_output,
            prompt_cache=args.prompt_cache,
            calibration=calibration,
        )
    show(stdout, f"{path}\n")


def _calibration(args: argparse.Namespace) -> object:
    """The argument `calibration` of `export`."""
    if args.calibration is None:
        return False if args.no_calibration else None
    prompts = prompt_file.read(args.calibration, args.input_format, args.prompt_key)
    return [prompt.value for prompt in prompts]


COMMAND = Command(
    name="export",
    usage="PATH --max-length N",
    description="Write the model and its sampler to a file that runs on its own.",
    add_flags=add_flags,
    run=run,
)
