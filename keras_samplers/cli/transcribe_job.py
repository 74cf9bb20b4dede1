"""Transcribes files a batch at a time, and goes on past those that cannot be read."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

import numpy as np

from keras_samplers.cli import loading
from keras_samplers.cli.files import failures
from keras_samplers.cli.files.transcript_output import FolderOutput, StreamOutput
from keras_samplers.process import native_logs
from keras_samplers.speech import audio

_DEFAULT_BATCH_SIZE = 8
# A batch closes once it holds an hour, which is 230 MB.
_MAX_BATCH_SAMPLES = 3600 * audio.SAMPLING_RATE


class _Recording(NamedTuple):
    path: str
    samples: np.ndarray


class TranscribeJob:
    """The work of `keras-samplers transcribe`, whose flags are `args`."""

    def __init__(self, args: argparse.Namespace, stdout: TextIO) -> None:
        self._args = args
        self._paths = list(dict.fromkeys(args.files))
        self._output: StreamOutput | FolderOutput
        if args.output_dir is None:
            self._output = StreamOutput(stdout, self._paths, args.format)
        else:
            self._output = FolderOutput(
                args.output_dir, self._paths, args.format, args.overwrite
            )
        self._num_failures = 0

    def run(self) -> int:
        """Returns the exit status. The model loads only if some file can be read."""
        generator = None
        for batch in self._batches():
            if generator is None:
                generator, options = self._load()
            transcripts = generator.transcribe([x.samples for x in batch], **options)
            for recording, transcript in zip(batch, transcripts, strict=True):
                self._output.write(recording.path, transcript)
        return 1 if self._num_failures else 0

    def _load(self) -> tuple[Any, dict[str, Any]]:
        """The model, and the arguments that the flags give to its `transcribe`."""
        args = self._args
        generator, call_arguments = loading.load(args)
        return generator, {
            "language": args.language,
            "task": args.task,
            "prompt": args.prompt,
            "sampler": call_arguments.get("sampler"),
        }

    def _batches(self) -> Iterator[list[_Recording]]:
        batch_size = self._args.batch_size or _DEFAULT_BATCH_SIZE
        batch = []
        for recording in self._recordings():
            batch.append(recording)
            num_samples = sum(len(x.samples) for x in batch)
            if len(batch) == batch_size or num_samples >= _MAX_BATCH_SAMPLES:
                yield batch
                batch = []
        if batch:
            yield batch

    def _recordings(self) -> Iterator[_Recording]:
        """Reads each file. One that is refused gets a line on standard error."""
        for path in self._paths:
            try:
                self._output.check(path)
                with native_logs.hidden():  # The MP3 decoder comments on any damage.
                    samples = audio.read(path)
            except (OSError, ValueError) as error:
                self._num_failures += 1
                message = failures.one_line(error)
                print(f"keras-samplers: error: {message}", file=sys.stderr)
            else:
                yield _Recording(path, samples)
