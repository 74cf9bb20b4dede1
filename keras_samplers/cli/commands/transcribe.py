"""`keras-samplers transcribe`: writes down what is said in audio files."""

import argparse
import os
from typing import TextIO

from keras_samplers.arguments import checks
from keras_samplers.cli import loading, model_files
from keras_samplers.cli.command import Command
from keras_samplers.cli.files import transcripts
from keras_samplers.cli.flags import sampler_flags
from keras_samplers.settings import resolver
from keras_samplers.speech import languages


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="WAV, FLAC, MP3 or Ogg")
    add("--language", metavar="CODE", help="such as en or de (default: detected)")
    add(
        "--task",
        choices=("transcribe", "translate"),
        default="transcribe",
        help="translate gives English text",
    )
    add("--prompt", metavar="TEXT", help="names and words to expect")
    add = parser.add_argument_group("output").add_argument
    add("--format", choices=transcripts.FORMATS, default="txt", help="default: txt")
    add("--output-dir", metavar="DIR", help="gets a file for each (default: stdout)")
    add("--overwrite", action="store_true", help="replace existing outputs")
    add("--batch-size", type=int, metavar="N", help="files at once (default: 8)")
    add("--progress", action=argparse.BooleanOptionalAction, help="shown on stderr")
    sampler_flags.add(parser, default="the model's own")


def run(args: argparse.Namespace, stdout: TextIO) -> int:
    _check(args)
    if loading.keeps_checkpoint_sampler(args):
        args.sampler = "model"
    if args.progress is False:
        os.environ["TQDM_DISABLE"] = "1"  # tqdm reads this when it is imported.
    # It imports NumPy, which is slow.
    from keras_samplers.cli.transcribe_job import TranscribeJob

    return TranscribeJob(args, stdout).run()


def _check(args: argparse.Namespace) -> None:
    checks.optional_integer("batch_size", args.batch_size, 1)
    resolver.check_values(sampler_flags.values(args))
    # Another publisher's model may have more languages, and checks them once it loads.
    is_original = args.model.startswith("hf://openai/")
    if is_original and args.language and not languages.is_known(args.language):
        raise ValueError(
            "`--language` must be a code or a name that Whisper knows, such as de or "
            f"German. Received: --language {args.language}"
        )
    if args.seed is not None and model_files.is_exported(args.model):
        raise ValueError(
            "An exported file transcribes with the seed of the sampler that it was "
            f"exported with. Received: --seed {args.seed}"
        )
    if args.overwrite and args.output_dir is None:
        raise ValueError("`--overwrite` needs an `--output-dir`.")
    if (args.num_return_sequences or 1) > 1:
        raise ValueError(
            "`transcribe` gives one transcript for a file. "
            f"Received: --num-return-sequences {args.num_return_sequences}"
        )


COMMAND = Command(
    name="transcribe",
    usage="FILE... [--format txt|srt|vtt|json]",
    description="Write down the speech in audio files, as text or subtitles.",
    add_flags=add_flags,
    run=run,
    default_model="hf://openai/whisper-small",
)
