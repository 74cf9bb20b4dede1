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
_UNKNOWN_FRAMES = 2**63 - 1
# Encoders differ by a frame or two in the length that they state.
_TOLERANCE_SECONDS = 0.1
_MP3_TOLERANCE_BYTES = 4096
# A frame or the next file's tag, after any closing tag of this file.
_MP3_START = re.compile(rb"(TAG.{125})?(\xff[\xe0-\xff]|ID3)", re.DOTALL)
_MAX_OGG_PAGE_BYTES = 2**16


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
    check_path(path)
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


def check_path(path: str) -> None:
    """Raises unless `path` is a file with some content."""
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
    _check_whole(sound, file, path, num_frames)


def _check_whole(sound: Any, file: BinaryIO, path: str, num_frames: int) -> None:
    """Raises where libsndfile has decoded only a part of the file, without an error."""
    if fault := _logged_fault(sound.extra_info):
        raise _damaged(path, fault)
    seconds = num_frames / sound.samplerate
    if _has_unread_audio(sound.format, file):
        raise ValueError(
            f"Only the first {seconds:.1f} s of the audio file can be read: it was "
            "joined from several, or does not state its length. Convert it with "
            f"{_CONVERT}. Received: {path!r}"
        )
    if sound.format == "OGG" and _ends_inside_a_page(file):
        raise _damaged(path, "its last page is incomplete")
    stated_seconds = sound.frames / sound.samplerate
    if seconds < stated_seconds - _TOLERANCE_SECONDS and _states_length(sound, file):
        raise _damaged(path, f"it has {seconds:.1f} of {stated_seconds:.1f} s")
    if num_frames == 0:
        raise ValueError(f"The audio file has no samples. Received: {path!r}")


def _has_unread_audio(file_format: str, file: BinaryIO) -> bool:
    """Whether audio, and not only tags, follows where libsndfile has stopped."""
    if file_format == "OGG":
        return b"OggS" in file.read(_MAX_OGG_PAGE_BYTES)
    if file_format == "MP3":
        rest = file.read(_MP3_TOLERANCE_BYTES)
        return len(rest) == _MP3_TOLERANCE_BYTES and bool(_MP3_START.match(rest))
    return False


def _ends_inside_a_page(file: BinaryIO) -> bool:
    """Whether an Ogg file is cut. It states no length, but each of its pages does."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(file_size - _MAX_OGG_PAGE_BYTES, 0))
    tail = file.read()
    page = tail[tail.rfind(b"OggS") :]
    # A header of 27 bytes ends with the number of segments, and their sizes follow.
    num_segments = int.from_bytes(page[26:27])
    return len(page) < 27 + num_segments + sum(page[27 : 27 + num_segments])


def _states_length(sound: Any, file: BinaryIO) -> bool:
    """Whether `sound.frames` comes from the header, and so is not an estimate."""
    if sound.format != "MP3":
        return sound.frames != _UNKNOWN_FRAMES
    # The length is in the first frame, which may follow an ID3 tag.
    file.seek(0)
    header = file.read(10)
    if header.startswith(b"ID3"):
        tag_size = sum(byte << 7 * i for i, byte in enumerate(reversed(header[6:])))
        file.seek(tag_size, os.SEEK_CUR)
    return bool(re.search(b"Xing|Info", file.read(64)))


def _logged_fault(log: str) -> str | None:
    """The damage that libsndfile passes over, with only a line in its log."""
    for declared, present in _SIZE_MISMATCH.findall(log):
        if int(present) < int(declared) < _UNKNOWN_SIZE:
            return f"it has {present} of {declared} bytes"
    if "reports a hole" in log:
        return "a page is missing"
    return None


def _damaged(path: str, fault: str) -> ValueError:
    return ValueError(
        f"The audio file is damaged or cut short ({fault}). {_CONVERT} may save what "
        f"is left. Received: {path!r}"
    )
