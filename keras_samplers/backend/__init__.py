"""The loop, compilation and the few ops that need a native form.

`on_tensorflow` lists the names, and its modules document them. `on_jax` and `on_torch`
have the same ones, but for those that only export needs: `extend`, and the stand-ins.
"""

from typing import TYPE_CHECKING

import keras

from keras_samplers._containers import (  # noqa: F401
    dataset_batches,
    is_dataset,
    is_ragged,
    map_dataset,
    map_dataset_in_python,
    pad_ragged,
)
from keras_samplers.backend.mode import Mode  # noqa: F401
from keras_samplers.backend.shapes import fits, static_shape  # noqa: F401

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
