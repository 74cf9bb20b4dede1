"""Decodes an audio file in blocks, and refuses one that cannot be read whole."""

import contextlib
import importlib
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

BLOCK_FRAMES = 2**16

_CONVERT = "`ffmpeg -i FILE audio.flac`"
_UNKNOWN_FORMAT = 1  # libsndfile's error code.
# How libsndfile's log says that the samples take fewer bytes than the header declares.
_SIZE_MISMATCH = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M
)
# A program that writes to a pipe cannot know the size, and declares at least this.
_UNKNOWN_SIZE = 0x7F000000


def import_extra(name: str, purpose: str) -> Any:
    """Imports a package of the `audio` extra, which `purpose` needs."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {name}. In this project's folder, run "
            f'`pip install ".[audio]"`. Received: {error}'
        ) from error


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[int, Iterator[np.ndarray]]]:
    """Gives the file's sampling rate, and its float32 blocks `[frames, channels]`."""
    _check_path(path)
    soundfile = import_extra("soundfile", "Reading an audio file")

    class SequentialFile(soundfile.SoundFile):  # type: ignore[name-defined]
        def seekable(self) -> bool:
            # Otherwise soundfile seeks after each read, which garbles MP3 frames.
            return False

    # With a descriptor the content alone decides the format, whatever the file's name.
    with open(path, "rb", buffering=0) as file:
        try:
            with SequentialFile(os.dup(file.fileno())) as sound:
                yield sound.samplerate, _blocks(sound, file, path)
        except soundfile.LibsndfileError as error:
            if error.code == _UNKNOWN_FORMAT:
                raise ValueError(
                    "The file is damaged, or its format is not WAV, FLAC, MP3, Ogg or "
                    "another that libsndfile can read. Convert m4a or video with "
                    f"{_CONVERT}. Received: {path!r}"
                ) from error
            raise _damaged(path, error.error_string.rstrip(".")) from error


def _check_path(path: str) -> None:
    if not os.path.exists(path):
        raise FileNotFoundError(f"There is no such audio file. Received: {path!r}")
    if not os.path.isfile(path):
        kind = "folder" if os.path.isdir(path) else "pipe or device"
        raise ValueError(f"Audio must be a file, not a {kind}. Received: {path!r}")
    if os.path.getsize(path) == 0:
        raise ValueError(f"The audio file is empty. Received: {path!r}")


def _blocks(sound: Any, file: BinaryIO, path: str) -> Iterator[np.ndarray]:
    num_frames = 0
    while len(block := sound.read(BLOCK_FRAMES, "float32", always_2d=True)):
        num_frames += len(block)
        yield block
    if fault := _logged_fault(sound.extra_info):
        raise _damaged(path, fault)
    if num_frames == 0:
        raise ValueError(f"The audio file has no samples. Received: {path!r}")


def _logged_fault(log: str) -> str | None:
    """The damage that libsndfile passes over, with only a line in its log."""
    for declared, present in _SIZE_MISMATCH.findall(log):
        if int(present) < int(declared) < _UNKNOWN_SIZE:
            return f"it has {present} of {declared} bytes"
    if "lacks an end-of-stream bit" in log and "Junk after the last page" in log:
        return "its last page is incomplete"
    if "reports a hole" in log:
        return "a page is missing"
    return None


def _damaged(path: str, fault: str) -> ValueError:
    return ValueError(
        f"The audio file is damaged or cut short ({fault}). {_CONVERT} may save what "
        f"is left. Received: {path!r}"
    )
