"""Loops, compilation and the few ops that need a native form on each backend.

The rest of the package calls these as `backend.name`, and gets the implementation for
the Keras backend in use. `on_tensorflow.py` lists all the names, and the modules that
it imports them from document them. `on_jax.py` and `on_torch.py` provide the same
names, except those that only export needs: `pad_to_length` and the stand-ins for
weights.

Code that runs at every step imports `ops` from here. It is `keras.ops`, with faster
forms of some ops on PyTorch.
"""

from typing import TYPE_CHECKING

import keras

from keras_samplers.arguments.containers import (  # noqa: F401
    dataset_batches,
    is_dataset,
    is_ragged,
    map_dataset,
    map_dataset_in_python,
    pad_ragged,
)
from keras_samplers.backend.mode import Mode  # noqa: F401
from keras_samplers.backend.shapes import matches_shape, static_shape  # noqa: F401

NAME = keras.config.backend()

if TYPE_CHECKING or NAME == "tensorflow":
    from keras_samplers.backend.on_tensorflow import *  # noqa: F403
elif NAME == "jax":
    from keras_samplers.backend.on_jax import *  # noqa: F403
elif NAME == "torch":
    from keras_samplers.backend.on_torch import *  # noqa: F403
else:
    raise ImportError(
        "keras_samplers needs KERAS_BACKEND to be tensorflow, jax or torch. "
        f"Received: backend={NAME!r}"
    )
