"""Appends answers to a file, so that a job can resume after a kill at any moment."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, TextIO

from keras_samplers.cli.files import records
from keras_samplers.cli.files.failures import closing_unflushed, writing
from keras_samplers.cli.files.fields import Prompt


def show(stdout: TextIO, text: str) -> None:
    """Writes to standard output, and flushes it."""
    with writing("standard output"):
        print(text, end="", file=stdout, flush=True)


class JsonLinesOutput:
    """A stream that takes a line for each answer, such as standard output or a pipe.

    Attributes:
        num_answered: How many prompts an earlier run has answered in it.
    """

    def __init__(self, file: BinaryIO, name: str = "standard output") -> None:
        self._file = file
        self._name = name
        self.num_answered = 0

    def check_settings(self, settings: Mapping[str, object]) -> None:
        """Raises if an earlier run wrote its lines with other `settings`."""

    def write(self, lines: bytes) -> None:
        """Appends whole lines, and flushes them."""
        with writing(self._name):
            self._write(lines)

    def _write(self, lines: bytes) -> None:
        self._file.write(lines)
        self._file.flush()


class _ResumableFile(JsonLinesOutput):
    """A regular file. Nothing in it changes until there are new answers to write."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(file, name)
        self._valid_bytes = 0  # The length of the lines to keep.
        self._stored_settings: dict[str, object] | None = None

    def resume(self, prompts: Iterable[Prompt]) -> None:
        """Checks that the file's lines answer the first `prompts`, and counts them."""
        remaining_prompts = iter(prompts)
        self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            if not line.isspace():
                advice = "Delete the lines from there on"
                with self._refusing_to_resume(f" at line {number}", advice):
                    is_whole = self._check_line(line, next(remaining_prompts, None))
                if not is_whole:
                    return
                self.num_answered += 1
            self._valid_bytes += len(line)

    def _check_line(self, line: bytes, prompt: Prompt | None) -> bool:
        """Raises unless `line` answers `prompt`. Returns whether the line is whole."""
        if prompt is None:
            raise ValueError("The input has no prompt left for it.")
        is_whole = line.endswith(b"\n")
        if not is_whole and records.is_torn_line_of(line, prompt):
            return False
        record = records.parse(line, prompt)
        if self.num_answered == 0:
            self._stored_settings = records.settings_of(record)
        return is_whole

    def check_settings(self, settings: Mapping[str, object]) -> None:
        if self._stored_settings is not None:
            advice = "Repeat the model and flags that made it"
            with self._refusing_to_resume("", advice):
                records.check_same_settings(self._stored_settings, settings)

    @contextlib.contextmanager
    def _refusing_to_resume(self, where: str, advice: str) -> Iterator[None]:
        """Adds the file's name and `advice` to any `ValueError` in this block."""
        try:
            yield
        except ValueError as error:
            raise ValueError(
                f"Cannot resume {self._name}{where}. {error} "
                f"{advice}, or use another `--output`."
            ) from None

    def _write(self, lines: bytes) -> None:
        self._file.truncate(self._valid_bytes)
        super()._write(lines)
        os.fsync(self._file.fileno())
        self._valid_bytes += len(lines)


@contextlib.contextmanager
def opened(
    path: str, prompts: Iterable[Prompt], resume: bool, overwrite: bool
) -> Iterator[JsonLinesOutput]:
    """Opens the output at `path`. A file that this creates is removed if left empty.

    Args:
        path: The value of `--output`.
        prompts: The input, with which the lines of a resumed file are compared.
        resume: Whether to keep the file's lines, and go on after them.
        overwrite: Whether to replace them.
    """
    target = Path(path)
    if target.exists() and not target.is_file():  # Such as a pipe. A folder raises.
        with closing_unflushed(target.open("wb")) as stream:
            yield JsonLinesOutput(stream, path)
        return
    is_new = not target.exists()
    with closing_unflushed(target.open("a+b")) as file:
        _lock(file, path)
        output = _ResumableFile(file, path)
        if resume:
            output.resume(prompts)
        elif target.stat().st_size and not overwrite:
            raise FileExistsError(
                f"{path} exists. Pass `--resume` to go on with it, or `--overwrite`."
            )
        try:
            yield output
        finally:
            if is_new and not os.fstat(file.fileno()).st_size:
                file.raw.close()
                target.resolve().unlink(missing_ok=True)


def _lock(file: BinaryIO, path: str) -> None:
    """Keeps other runs out. The system frees the lock however this process ends."""
    if sys.platform == "win32":
        return
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OSError(f"Another run is writing to {path}.") from None
    except OSError:
        pass  # Some network file systems have no locks.
