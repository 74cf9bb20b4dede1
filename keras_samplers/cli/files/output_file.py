"""Appends answers to a file, so that a kill at any moment can be resumed from."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from keras_samplers.cli.files import records
from keras_samplers.cli.files.failures import closing, writing
from keras_samplers.cli.files.fields import Prompt


def show(output: TextIO, text: str) -> None:
    """Writes to standard output at once."""
    with writing("standard output"):
        print(text, end="", file=output, flush=True)


class Output:
    """A stream of lines.

    Attributes:
        done: How many prompts it already has the answers to.
    """

    def __init__(self, file: BinaryIO, path: str = "standard output") -> None:
        self._file, self._path = file, path
        self.done = 0

    def check(self, settings: dict[str, Any]) -> None:
        """Raises if the lines that it has were made with other `settings`."""

    def write(self, lines: bytes) -> None:
        with writing(self._path):
            self._write(lines)

    def _write(self, lines: bytes) -> None:
        self._file.write(lines)
        self._file.flush()


class _File(Output):
    """Nothing in it changes before the first new answers are there to be written."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        super().__init__(file, path)
        self._end = 0  # Of the lines to keep.
        self._settings: dict[str, Any] | None = None

    def resume(self, prompts: Iterable[Prompt]) -> None:
        remaining = iter(prompts)
        self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            if not line.isspace():
                advice = "Delete the lines from there on"
                with self._refusing(f" at line {number}", advice):
                    if not self._keep(line, next(remaining, None)):
                        return
            self._end += len(line)

    def _keep(self, line: bytes, prompt: Prompt | None) -> bool:
        if prompt is None:
            raise ValueError("The input has no prompt left for it.")
        if not line.endswith(b"\n") and records.may_begin(line, prompt):
            return False
        record = records.parse(line, prompt)
        if not self.done:
            self._settings = records.settings_of(record)
        self.done += line.endswith(b"\n")
        return line.endswith(b"\n")

    def check(self, settings: dict[str, Any]) -> None:
        if self._settings is not None:
            with self._refusing("", "Repeat the model and flags that made it"):
                records.check_same(self._settings, settings)

    @contextlib.contextmanager
    def _refusing(self, where: str, advice: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(
                f"Cannot resume {self._path}{where}. {error} "
                f"{advice}, or use another `--output`."
            ) from None

    def _write(self, lines: bytes) -> None:
        self._file.truncate(self._end)
        super()._write(lines)
        os.fsync(self._file.fileno())
        self._end += len(lines)


@contextlib.contextmanager
def opened(
    path: str, prompts: Iterable[Prompt], resume: bool, overwrite: bool
) -> Iterator[Output]:
    """The output at `path`. A file that is made here, and stays empty, is removed."""
    target = Path(path)
    if target.exists() and not target.is_file():  # A pipe, say. A folder raises.
        with closing(target.open("wb")) as stream:
            yield Output(stream, path)
        return
    new = not target.exists()
    with closing(target.open("a+b")) as file:
        _lock(file, path)
        output = _File(file, path)
        if resume:
            output.resume(prompts)
        elif target.stat().st_size and not overwrite:
            raise FileExistsError(
                f"{path} exists. Pass `--resume` to go on with it, or `--overwrite`."
            )
        try:
            yield output
        finally:
            if new and not os.fstat(file.fileno()).st_size:
                file.raw.close()
                target.resolve().unlink(missing_ok=True)


def _lock(file: BinaryIO, path: str) -> None:
    """The system lets go of the lock when this process ends, however it does."""
    if sys.platform == "win32":
        return
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OSError(f"Another run is writing to {path}.") from None
    except OSError:
        pass  # Some network file systems have no locks.
