"""Turns a user's recording, a path or samples, into float32 mono samples at 16 kHz."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from keras_samplers.arguments import checks, host_arrays
from keras_samplers.speech import audio_file

SAMPLING_RATE = 16_000
MAX_CHANNELS = 8

_LOWEST_RATE = 4_000
_HIGHEST_RATE = 768_000
# Lossy codecs and mixes overshoot 1. Unscaled integers peak in the hundreds or more.
_MAX_PEAK = 16.0
_RECORDINGS = "a path, an array of samples, or a list of these"


def split_recordings(audio: Any) -> tuple[list[Any], bool]:
    """Returns the recordings in `audio`, and whether it was a list of them.

    An array of numbers is always one recording, whose second axis is its channels. So
    is a list of numbers, or a list of frames such as `[left, right]`.

    >>> split_recordings("a.wav"), split_recordings(["a.wav"])
    ((['a.wav'], False), (['a.wav'], True))
    >>> split_recordings([0.0, 0.5])
    ([[0.0, 0.5]], False)
    """
    holds_objects = getattr(getattr(audio, "dtype", None), "kind", None) in ("O", "U")
    if holds_objects:  # Such as a pandas column of paths.
        audio = audio.tolist()
    if not isinstance(audio, list | tuple):
        return [audio], False
    if len(audio) == 2 and _has_a_rate(audio):
        raise TypeError(
            "Pass the samples as `audio`, and their rate as `sampling_rate`. "
            "Received: a pair of samples and a number"
        )
    if audio and (_is_number(audio[0]) or all(map(_is_frame, audio))):
        return [audio], False
    return list(audio), True


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number)


def _has_a_rate(pair: Any) -> bool:
    """Whether `pair` is what audio libraries return: samples and their rate."""
    return _is_number(pair[0]) != _is_number(pair[1])


def _is_frame(value: object) -> bool:
    """Whether `value` is a list of one sample for each channel."""
    return (
        isinstance(value, list | tuple)
        and 0 < len(value) <= MAX_CHANNELS
        and _is_number(value[0])
    )


def readers(
    recordings: list[Any], sampling_rate: float | None
) -> list[Callable[[], np.ndarray]]:
    """For each recording, a function that calls `read` on it.

    The paths are checked at once, so that a misspelt one wastes no work on the others.
    In a list of both files and samples, `sampling_rate` is that of the samples.
    """
    paths = list(filter(_is_path, recordings))
    for path in paths:
        audio_file.check_path(os.fsdecode(path))
    file_rate = sampling_rate if len(paths) == len(recordings) else None
    return [
        functools.partial(read, x, file_rate if _is_path(x) else sampling_rate)
        for x in recordings
    ]


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def read(recording: Any, sampling_rate: float | None = None) -> np.ndarray:
    """Checks one recording, and returns its float32 mono samples at 16 kHz.

    It works in blocks, so it needs no memory beyond its result. Samples that are in
    that form already are returned without a copy.

    Args:
        recording: The path of an audio file, or samples: `[frames]`,
            `[frames, channels]` or `[2, frames]`. Floats are in `[-1, 1]`, and integers
            span their type's range.
        sampling_rate: The samples' rate in Hz, by default 16,000. A file has its own.

    >>> read(np.full((8000, 2), 2**14, "int16")).mean()
    np.float32(0.5)
    """
    if sampling_rate is not None:
        checks.number("sampling_rate", sampling_rate, _LOWEST_RATE, _HIGHEST_RATE)
    if _is_path(recording):
        return _read_file(os.fsdecode(recording), sampling_rate)
    return _read_samples(recording, sampling_rate or SAMPLING_RATE)


def _read_file(path: str, sampling_rate: float | None) -> np.ndarray:
    with audio_file.opened(path) as (file_rate, blocks):
        if sampling_rate not in (None, file_rate):
            raise ValueError(
                f"The file {path!r} has a rate of {file_rate} Hz, so leave out "
                f"`sampling_rate`. Received: sampling_rate={sampling_rate}"
            )
        if not _LOWEST_RATE <= file_rate <= _HIGHEST_RATE:
            raise ValueError(
                f"Speech needs a sampling rate from {_LOWEST_RATE} to {_HIGHEST_RATE} "
                f"Hz. Received: {path!r}, with {file_rate} Hz"
            )
        return _to_mono(_checked(blocks, repr(path)), file_rate)


def _read_samples(recording: Any, sampling_rate: float) -> np.ndarray:
    frames = _frames_first(_to_array(recording))
    description = f"{frames.dtype} samples"
    if frames.dtype.kind == "f":
        _check_floats(frames, description)
    else:
        _check_integers(frames)
    is_ready = frames.dtype == "float32" and frames.shape[1] == 1
    if is_ready and sampling_rate == SAMPLING_RATE:
        return frames[:, 0]
    starts = range(0, len(frames), audio_file.BLOCK_FRAMES)
    blocks = (frames[start : start + audio_file.BLOCK_FRAMES] for start in starts)
    return _to_mono(map(_to_floats, blocks), sampling_rate)


def _to_array(recording: Any) -> np.ndarray:
    try:
        samples = np.asarray(host_arrays.to_numpy(recording))
    except ValueError as error:  # Rows of unequal length.
        raise ValueError(checks.complaint("audio", _RECORDINGS, recording)) from error
    if samples.dtype.kind not in "fiu" or samples.ndim == 0:
        raise TypeError(checks.complaint("audio", _RECORDINGS, recording))
    return samples


def _frames_first(samples: np.ndarray) -> np.ndarray:
    """A view of `samples` as `[frames, channels]`."""
    received = f"Received: audio.shape={samples.shape}"
    if samples.size == 0:
        raise ValueError(f"The recording is empty: it has no samples. {received}")
    if samples.ndim == 1 or (samples.ndim == 2 and 1 in samples.shape):
        return samples.reshape(-1, 1)
    if samples.ndim == 2:
        rows, columns = samples.shape
        if columns <= MAX_CHANNELS < rows:
            return samples
        # More rows than two could as well be a batch.
        if rows == 2 and columns > MAX_CHANNELS:
            return samples.T
    raise ValueError(
        "Samples must have the shape `[frames]`, `[frames, channels]` or "
        f"`[2, frames]`. Pass several recordings as a list. {received}"
    )


def _check_floats(frames: np.ndarray, description: str) -> None:
    peak = max(float(frames.max()), -float(frames.min()))  # NaN if any sample is.
    if not np.isfinite(peak):
        fault = "NaN" if np.isnan(peak) else "an infinite value"
        raise ValueError(
            f"Samples must be finite. Received: {description}, with {fault}"
        )
    if peak > _MAX_PEAK:
        raise ValueError(
            "Float samples must be in the range [-1, 1]; divide those in int16's range "
            f"by 32768. Received: {description}, with a peak of {peak:g}"
        )


def _check_integers(frames: np.ndarray) -> None:
    """Refuses integers whose type does not say how loud they are."""
    peak = max(int(frames.max()), -int(frames.min()))
    type_name = frames.dtype.name
    is_widened = type_name == "int32" and peak <= 2**15
    if peak and (is_widened or type_name not in ("uint8", "int8", "int16", "int32")):
        raise ValueError(
            "Integer samples must span the range of int16, int32, int8 or uint8. Cast "
            "them to the type that they were recorded in, or scale them to floats in "
            f"[-1, 1]. Received: {type_name} samples, with a peak of {peak}"
        )


def _checked(blocks: Iterable[np.ndarray], description: str) -> Iterator[np.ndarray]:
    for block in blocks:
        _check_floats(block, description)
        yield block


def _to_floats(block: np.ndarray) -> np.ndarray:
    floats = block.astype("float32")
    if block.dtype == "uint8":
        floats -= 128
    if block.dtype.kind != "f":
        floats /= 2.0 ** (8 * block.itemsize - 1)
    return floats


def _to_mono(blocks: Iterable[np.ndarray], sampling_rate: float) -> np.ndarray:
    """Mixes, resamples and joins float32 blocks of the shape `[frames, channels]`."""
    mono_blocks: Iterable[np.ndarray] = map(_mix, blocks)
    if sampling_rate != SAMPLING_RATE:
        mono_blocks = _resampled(mono_blocks, sampling_rate)
    # A bytearray grows in place, whereas joining a list holds each sample twice.
    joined = bytearray()
    for block in mono_blocks:
        joined += block.tobytes()
    if not joined:
        raise ValueError(
            "The recording is too short to give one sample at 16 kHz. "
            f"Received: sampling_rate={sampling_rate}"
        )
    return np.frombuffer(joined, "float32")


def _mix(block: np.ndarray) -> np.ndarray:
    """The mean of the channels. NumPy's `mean` is slow over so short an axis."""
    return sum(block.T[1:], start=block[:, 0]) / block.shape[1]


def _resampled(
    blocks: Iterable[np.ndarray], sampling_rate: float
) -> Iterator[np.ndarray]:
    soxr = audio_file.import_extra("soxr", "Resampling to 16 kHz")
    stream = soxr.ResampleStream(sampling_rate, SAMPLING_RATE, num_channels=1)
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(np.zeros(0, "float32"), last=True)
