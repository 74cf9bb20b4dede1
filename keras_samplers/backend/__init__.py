"""The loop, compilation and the few ops that need a native form."""

import keras

if keras.config.backend() != "tensorflow":
    raise ImportError(
        "keras_samplers needs the TensorFlow backend of Keras: set the environment "
        "variable KERAS_BACKEND=tensorflow. "
        f"Received: backend={keras.config.backend()!r}"
    )

from keras_samplers.backend.mode import Mode
from keras_samplers.backend.tf_control import (
    Compiled,
    close_over,
    effective_mode,
    is_tracing,
    outside_trace,
    repair_unless,
    untouched,
    user_function,
    warm_up,
    while_loop,
)
from keras_samplers.backend.tf_data import (
    dataset_batches,
    is_dataset,
    is_ragged,
    map_dataset,
    pad_ragged,
    to_ragged,
)
from keras_samplers.backend.tf_ops import (
    argmax,
    bits_of,
    dense,
    fits,
    float_from_bits,
    gather,
    gather_each,
    known_value,
    matmul,
    require,
    split_words,
    static_shape,
    top_k,
    update,
    xor,
    xor_shift,
)

__all__ = [
    "Compiled",
    "Mode",
    "argmax",
    "bits_of",
    "close_over",
    "dataset_batches",
    "dense",
    "effective_mode",
    "fits",
    "float_from_bits",
    "gather",
    "gather_each",
    "is_dataset",
    "is_ragged",
    "is_tracing",
    "known_value",
    "map_dataset",
    "matmul",
    "outside_trace",
    "pad_ragged",
    "repair_unless",
    "require",
    "split_words",
    "static_shape",
    "to_ragged",
    "top_k",
    "untouched",
    "update",
    "user_function",
    "warm_up",
    "while_loop",
    "xor",
    "xor_shift",
]
