"""Makes convolutions and pooling raise for an input that is smaller than their window.

Left alone, pooling may give an empty tensor, and TensorFlow's convolution with oneDNN
may give back its input. Either would lead to an answer, and to a wrong one.
"""

import contextlib
import functools
from collections.abc import Iterator

import keras
from keras import layers

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.keras_hub import private

_CLASSES = {
    layers.AveragePooling1D,
    layers.AveragePooling2D,
    layers.AveragePooling3D,
    layers.Conv1D,
    layers.Conv2D,
    layers.Conv3D,
    layers.DepthwiseConv1D,
    layers.DepthwiseConv2D,
    layers.MaxPooling1D,
    layers.MaxPooling2D,
    layers.MaxPooling3D,
    layers.SeparableConv1D,
    layers.SeparableConv2D,
}


def unpadded_layers(model: keras.Layer) -> list[keras.Layer]:
    """The layers of `model` that need an input at least as large as their window.

    A subclass, or a layer whose `call` was replaced, may pad its input by itself, so
    it does not count.
    """
    return [
        layer
        for layer in private.all_layers(model)
        if type(layer) in _CLASSES
        and layer.padding == "valid"
        and "call" not in vars(layer)
    ]


@contextlib.contextmanager
def checked(model: keras.Layer) -> Iterator[None]:
    """A scope in which those layers raise `ValueError` for too small an input."""
    checked_layers = unpadded_layers(model)
    for layer in checked_layers:
        vars(layer)["call"] = functools.partial(_checked_call, layer)
    try:
        yield
    finally:
        for layer in checked_layers:
            vars(layer).pop("call", None)


def _checked_call(layer: keras.Layer, inputs: Tensor) -> Tensor:
    layer.compute_output_shape(tuple(inputs.shape))  # It raises for an empty output.
    return type(layer).call(layer, inputs)
