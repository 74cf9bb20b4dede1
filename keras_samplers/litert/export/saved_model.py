"""Writes the signatures as a SavedModel, from which a LiteRT file also starts."""

import functools
from pathlib import Path

import keras
import tensorflow as tf

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.litert.export.signatures import Signatures
from keras_samplers.litert.export.verification import Functions, Loaders
from keras_samplers.litert.runtime.manifest import SIGNATURES
from keras_samplers.process.garbage import paused_collection


def write(folder: Path, signatures: Signatures) -> None:
    """Traces the signatures, and saves them with the variables that they read."""
    with paused_collection():
        archive = keras.export.ExportArchive()
        for name, function in signatures.trace_all().items():
            archive.add_endpoint(name, function)
        archive.write_out(str(folder), verbose=False)


def loaders(folder: Path) -> Loaders:
    """For `verify`: a function that opens the SavedModel in TensorFlow."""

    def load() -> Functions:
        loaded = tf.saved_model.load(str(folder))

        # This closure keeps `loaded` alive, and with it the variables.
        def run(signature: str, **inputs: Tensor) -> dict[str, Tensor]:
            return getattr(loaded, signature)(**inputs)

        return {name: functools.partial(run, name) for name in SIGNATURES}

    return {"TensorFlow": load}
