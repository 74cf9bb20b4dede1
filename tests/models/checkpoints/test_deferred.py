"""A weight that will be loaded is not drawn at random first."""

import keras
import numpy as np

from keras_samplers.models.checkpoints.deferred import DeferredInitialization
from tests.support import array


def test_only_what_is_not_loaded_is_drawn():
    drawn = []

    def initializer(shape, dtype=None):
        drawn.append(tuple(shape))
        return np.full(shape, 7, dtype)

    with DeferredInitialization():
        layer = keras.layers.Dense(
            2, kernel_initializer=initializer, bias_initializer=initializer
        )
        layer.build((None, 3))
        layer.kernel.assign(np.ones((3, 2)))
    assert drawn == [(2,)]
    assert array(layer(np.ones((1, 3)))).tolist() == [[10, 10]]
