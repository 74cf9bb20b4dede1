"""Writes the signatures as a SavedModel, from which a LiteRT file also starts."""

import functools
from pathlib import Path

import keras
import tensorflow as tf

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.litert.export.signatures import Signatures
from keras_samplers.litert.export.verification import Functions, Loaders
from keras_samplers.process.garbage import paused_collection


def write(folder: Path, signatures: Signatures) -> list[str]:
    """Traces and saves the signatures, with their variables. Returns their names."""
    with paused_collection():
        archive = keras.export.ExportArchive()
        functions = signatures.trace_all()
        for name, function in functions.items():
            archive.add_endpoint(name, function)
        archive.write_out(str(folder), verbose=False)
    return list(functions)


def loaders(folder: Path) -> Loaders:
    """For `verify`: a function that opens the SavedModel in TensorFlow."""

    def load() -> Functions:
        loaded = tf.saved_model.load(str(folder))

        # This closure keeps `loaded` alive, and with it the variables.
        def run(signature: str, **inputs: Tensor) -> dict[str, Tensor]:
            return getattr(loaded, signature)(**inputs)

        return {name: functools.partial(run, name) for name in loaded.signatures}

    return {"TensorFlow": load}
