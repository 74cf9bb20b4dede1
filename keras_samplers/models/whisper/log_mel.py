"""`LogMel`: from samples to Whisper's spectrogram, in ops that convert to TFLite."""

import functools
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.speech import features
from keras_samplers.speech.features import (
    FRAME_LENGTH,
    HOP_LENGTH,
    SAMPLES_AFTER,
    SAMPLES_BEFORE,
)

_HOPS_PER_FRAME = -(-FRAME_LENGTH // HOP_LENGTH)


@keras.saving.register_keras_serializable(package="keras_samplers")
class LogMel(keras.Layer):
    """Gives what Transformers' `WhisperFeatureExtractor` does, always in float32.

    Args:
        num_bins: The number of mel bins.

    Call arguments:
        samples: `[batch, length]`, at 16 kHz. The length is a whole number of hops.
    """

    def __init__(self, num_bins: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.num_bins = num_bins

    def call(self, samples: Tensor) -> Tensor:
        return log_mel(samples, self.num_bins)

    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int, ...]:
        return input_shape[0], input_shape[1] // HOP_LENGTH, self.num_bins

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_bins": self.num_bins}


def log_mel(samples: Tensor, num_bins: int, context: Tensor | None = None) -> Tensor:
    """Returns `[batch, frames, num_bins]` for `samples` `[batch, length]`.

    `speech/features.py` describes the `context` of a window in a longer recording.
    """
    length = samples.shape[1]
    num_frames = length // HOP_LENGTH
    # A window that stands alone is mirrored at its ends.
    before = backend.gather(
        samples, SAMPLES_BEFORE - backend.arange(SAMPLES_BEFORE), axis=1
    )
    after = backend.gather(samples, length - 2 - backend.arange(SAMPLES_AFTER), axis=1)
    if context is not None:
        has_context = context[:, features.NUM_FRAMES] > 0
        before = ops.where(has_context, context[:, features.BEFORE], before)
        after = ops.where(has_context, context[:, features.AFTER], after)
    mels = _mel_power(ops.concatenate([before, samples, after], axis=1), num_bins)
    levels = ops.log(ops.maximum(mels, features.MIN_POWER)) / float(np.log(10))

    peak = ops.max(levels, axis=(1, 2))[:, None]
    if context is not None:
        peak = ops.where(has_context, context[:, features.PEAK], peak)
    floor = ops.expand_dims(peak - features.DYNAMIC_RANGE, 2)
    scaled = (ops.maximum(levels, floor) + 4.0) / 4.0
    if context is None:
        return scaled
    num_real = ops.where(has_context, context[:, features.NUM_FRAMES], num_frames)
    is_real = ops.arange(num_frames, dtype="float32") < num_real
    return scaled * ops.expand_dims(ops.cast(is_real, "float32"), 2)


def _mel_power(samples: Tensor, num_bins: int) -> Tensor:
    """The power in each mel bin, of each frame that `samples` holds in whole.

    Both products are convolutions: TFLite has no builtin for a short-time Fourier
    transform, and a quantized file would round the constant of a matrix product.
    """
    padding = _HOPS_PER_FRAME * HOP_LENGTH - FRAME_LENGTH
    num_hops = (samples.shape[1] + padding) // HOP_LENGTH
    hops = ops.reshape(
        ops.pad(samples, [[0, 0], [0, padding]]), (-1, num_hops, HOP_LENGTH)
    )
    parts = _convolve(hops, _fourier_kernel())
    real_squared, imaginary_squared = ops.split(parts * parts, 2, axis=2)
    filters = features.mel_filters(num_bins)[None].astype("float32")
    return _convolve(real_squared + imaginary_squared, filters)


def _convolve(x: Tensor, kernel: np.ndarray) -> Tensor:
    return ops.conv(x, ops.convert_to_tensor(kernel), data_format="channels_last")


@functools.cache
def _fourier_kernel() -> np.ndarray:
    """`[hops, HOP_LENGTH, 2 * frequencies]`: the tapered cosines, then the sines."""
    basis = np.fft.rfft(np.diag(features.hann_window()))
    kernel = np.zeros((_HOPS_PER_FRAME * HOP_LENGTH, 2 * basis.shape[1]), "float32")
    kernel[:FRAME_LENGTH] = np.concatenate([basis.real, basis.imag], axis=1)
    return kernel.reshape(_HOPS_PER_FRAME, HOP_LENGTH, -1)
