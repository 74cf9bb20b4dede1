"""Runs a plain TensorFlow function in LiteRT, as a user who converts it would."""

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter


def save(function, signature, folder, variables=()):
    """Writes a SavedModel whose endpoint `serve` is `function`. Returns its path."""
    archive = keras.export.ExportArchive()
    archive.add_variable_collection("state", [variable.value for variable in variables])
    archive.add_endpoint("serve", function, signature)
    archive.write_out(str(folder), verbose=False)
    return str(folder)


def convert(folder, int8=False):
    """The SavedModel's function in LiteRT, converted with builtin ops only."""
    converter = tf.lite.TFLiteConverter.from_saved_model(folder, ["serve"])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    runner = Interpreter(model_content=converter.convert()).get_signature_runner()

    def run(**inputs):
        return runner(**{name: np.int32(value) for name, value in inputs.items()})

    return run
