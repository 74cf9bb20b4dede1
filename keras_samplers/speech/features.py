"""Whisper's log-mel spectrogram: its constants, and what a window needs from outside.

The model's graph sees 30 s at a time, while Transformers computes the spectrogram of a
whole recording and cuts that into windows. The two agree if each window also gets a
*context*, a float32 vector with these parts:

| Part | |
| --- | --- |
| `NUM_FRAMES` | how many of its frames are real; 0 for a window that stands alone |
| `PEAK` | the whole recording's largest log-mel value, which sets the floor |
| `BEFORE`, `AFTER` | the samples next to the window that its outer frames overlap |
"""

from typing import NamedTuple

import numpy as np

from keras_samplers.speech.audio import SAMPLING_RATE

FRAME_LENGTH = 400
HOP_LENGTH = 160
FRAMES_PER_POSITION = 2  # For each position of the encoder, and each timestamp.
MIN_POWER = 1e-10
DYNAMIC_RANGE = 8.0  # How far the floor is below the peak, in powers of ten.

# A frame is centred on its first hop, so the outer ones reach beyond the window.
SAMPLES_BEFORE = FRAME_LENGTH // 2
SAMPLES_AFTER = FRAME_LENGTH // 2 - HOP_LENGTH

NUM_FRAMES = slice(0, 1)
PEAK = slice(1, 2)
BEFORE = slice(2, 2 + SAMPLES_BEFORE)
AFTER = slice(BEFORE.stop, BEFORE.stop + SAMPLES_AFTER)
CONTEXT_SIZE = AFTER.stop

_FRAMES_PER_BLOCK = 1000
# The mel scale of Slaney's Auditory Toolbox is linear up to 1 kHz, then logarithmic.
_KNEE_HERTZ = 1000.0
_KNEE_MELS = 15.0
_MELS_PER_LOG = 27 / np.log(6.4)


def hann_window() -> np.ndarray:
    """`[FRAME_LENGTH]`, in its periodic form."""
    return np.hanning(FRAME_LENGTH + 1)[:-1]


def mel_filters(num_bins: int) -> np.ndarray:
    """`[frequencies, num_bins]`: triangles of equal area, evenly spaced in mels."""
    highest = _KNEE_MELS + _MELS_PER_LOG * np.log(SAMPLING_RATE / 2 / _KNEE_HERTZ)
    mels = np.linspace(0, highest, num_bins + 2)
    corners = _KNEE_HERTZ * np.where(
        mels < _KNEE_MELS,
        mels / _KNEE_MELS,
        np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG),
    )
    frequencies = np.fft.rfftfreq(FRAME_LENGTH, 1 / SAMPLING_RATE)
    triangles = [
        np.interp(frequencies, (low, middle, high), (0, 2 / (high - low), 0))
        for low, middle, high in np.lib.stride_tricks.sliding_window_view(corners, 3)
    ]
    return np.stack(triangles, axis=1)


class Window(NamedTuple):
    """What the model reads at once.

    Attributes:
        samples: float32, as many as the model takes.
        context: float32 `[CONTEXT_SIZE]`.
        num_frames: How many of its frames belong to the recording.
    """

    samples: np.ndarray
    context: np.ndarray
    num_frames: int


class Recording:
    """Cuts a recording into windows. It keeps no copy of the samples.

    Args:
        samples: float32, mono, at 16 kHz.
        window_length: The samples in a window. A shorter recording counts as padded
            with silence to this length.
        num_mel_bins: Those of the model.

    Attributes:
        num_frames: The length of the recording's spectrogram.
    """

    def __init__(
        self, samples: np.ndarray, window_length: int, num_mel_bins: int
    ) -> None:
        self._samples = samples
        self._window_length = window_length
        self._length = max(len(samples), window_length)
        self.num_frames = self._length // HOP_LENGTH
        self._peak = self._find_peak(num_mel_bins)

    def window(self, first_frame: int) -> Window:
        window_frames = self._window_length // HOP_LENGTH
        num_frames = min(self.num_frames - first_frame, window_frames)
        samples = np.zeros(
            SAMPLES_BEFORE + self._window_length + SAMPLES_AFTER, "float32"
        )
        real_samples = self._samples_of(first_frame, num_frames)
        samples[: len(real_samples)] = real_samples
        context = np.empty(CONTEXT_SIZE, "float32")
        context[NUM_FRAMES] = num_frames
        context[PEAK] = self._peak
        context[BEFORE] = samples[:SAMPLES_BEFORE]
        context[AFTER] = samples[-SAMPLES_AFTER:]
        return Window(samples[SAMPLES_BEFORE:-SAMPLES_AFTER], context, num_frames)

    def _samples_of(self, first_frame: int, num_frames: int) -> np.ndarray:
        """All that these frames overlap. The recording is mirrored at its ends."""
        start = first_frame * HOP_LENGTH - SAMPLES_BEFORE
        stop = (first_frame + num_frames) * HOP_LENGTH + SAMPLES_AFTER
        last = self._length - 1
        indices = last - abs(last - abs(np.arange(start, stop)))
        samples = self._samples[indices.clip(max=len(self._samples) - 1)]
        return np.where(indices < len(self._samples), samples, np.float32(0))

    def _find_peak(self, num_mel_bins: int) -> float:
        filters = mel_filters(num_mel_bins).astype("float32")
        taper = hann_window().astype("float32")
        # Later frames hold only padding.
        overlapping = (len(self._samples) + SAMPLES_BEFORE) // HOP_LENGTH + 1
        num_frames = min(overlapping, self.num_frames)
        peak = MIN_POWER
        for first in range(0, num_frames, _FRAMES_PER_BLOCK):
            block = self._samples_of(first, min(num_frames - first, _FRAMES_PER_BLOCK))
            frames = np.lib.stride_tricks.sliding_window_view(block, FRAME_LENGTH)
            spectrum = np.fft.rfft(frames[::HOP_LENGTH] * taper)
            power = spectrum.real**2 + spectrum.imag**2
            peak = max(peak, float((power @ filters).max()))
        return float(np.log10(peak))
