"""On the fast path: all that comes before the layers of Whisper's encoder."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.transformer.layers import Dense
from keras_samplers.models.whisper.log_mel import log_mel
from keras_samplers.text.prompt_batch import SOURCE_CONTEXT, SOURCE_FLOATS


class Convolution(NamedTuple):
    """A padded convolution of `[B, S, width]`, as a product that can be quantized.

    Attributes:
        dense: Its kernel is `[taps, inputs, outputs]`.
    """

    dense: Dense
    stride: int

    def __call__(self, x: Tensor) -> Tensor:
        _, length, width = x.shape
        num_taps, _, num_outputs = self.dense.kernel.shape
        padded = ops.pad(x, [[0, 0], [num_taps // 2] * 2, [0, 0]])
        # Each row holds one stride's positions, since a strided slice is slow.
        shape = (-1, padded.shape[1] // self.stride, self.stride * width)
        strides = backend.reshape(padded, shape)
        taps = [
            strides[:, row : row + length // self.stride, i * width : (i + 1) * width]
            for row, i in (divmod(tap, self.stride) for tap in range(num_taps))
        ]
        patches = backend.reshape(ops.concatenate(taps, 2), (-1, num_taps * width))
        shape = (-1, length // self.stride, num_outputs)
        return backend.reshape(self.dense(patches), shape)


class FrontEnd(NamedTuple):
    """A `Transformer.front_end` of the log-mel spectrogram and the convolutions."""

    num_mel_bins: int
    convolutions: tuple[Convolution, ...]

    def __call__(self, model_inputs: Mapping[str, Tensor]) -> tuple[Tensor, None]:
        samples = model_inputs[SOURCE_FLOATS]
        hidden = log_mel(samples, self.num_mel_bins, model_inputs.get(SOURCE_CONTEXT))
        for convolution in self.convolutions:
            hidden = convolution(hidden)
        return hidden, None
