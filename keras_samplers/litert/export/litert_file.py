"""Writes the signatures as a LiteRT file: converts them, then completes the file."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_samplers import backend
from keras_samplers.arguments import size_limits
from keras_samplers.litert.export import converter, quantize, saved_model, self_test
from keras_samplers.litert.export.calibration import Calibration
from keras_samplers.litert.export.options import ExportOptions
from keras_samplers.litert.export.progress import ExportProgress
from keras_samplers.litert.export.signatures import Signatures
from keras_samplers.litert.export.verification import Loaders
from keras_samplers.litert.runtime import versions
from keras_samplers.litert.runtime.manifest import METADATA_NAME, Manifest
from keras_samplers.litert.runtime.runtimes import (
    CompiledModelRuntime,
    InterpreterRuntime,
)
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.process.garbage import paused_collection

# LiteRT.js has 2 GB for the file, and a packed copy for each pass of the model in it.
_COPIES_IN_A_BROWSER = 5
_COPIES_WITH_EXTEND = 6


def check_size(
    keras_models: Sequence[keras.Model], models: ModelSet, options: ExportOptions
) -> None:
    """Raises if the weights are too large for the converter, or for a browser.

    On the fast path the converter sees only stand-ins for the weights. Any other
    model's weights go through it, as float32.

    Args:
        keras_models: The model, and then any draft model.
        models: Their adapters, in the same order.
        options: They give the bits of a weight, and say whether a browser is the aim.
    """
    param_counts = [model.count_params() for model in keras_models if model.built]
    converted_bytes = sum(
        4 * count
        for count, adapter in zip(param_counts, models.adapters, strict=False)
        if not adapter.is_fast
    )
    if converted_bytes > size_limits.FLATBUFFER_BYTES:
        raise ValueError(
            "A model off the fast path may have 2 GB of weights, as float32. "
            f"Received: {converted_bytes / 2**30:.1f} GB of weights"
        )
    vocab_size = models.adapters[0].vocab_size
    stored_bytes = sum(
        _stored_bytes(weight.shape, options.weight_bits, vocab_size)
        for model in keras_models
        for weight in model.weights
    )
    copies = _COPIES_WITH_EXTEND if options.prompt_cache else _COPIES_IN_A_BROWSER
    room = size_limits.FLATBUFFER_BYTES / copies
    if options.is_for_web and stored_bytes > room:
        raise ValueError(
            f"A browser has room for {room / 1e6:.0f} MB of this file's weights; "
            "`quantize` makes them smaller. "
            f"Received: {stored_bytes / 1e6:.0f} MB of weights"
        )


def _stored_bytes(shape: tuple[int, ...], bits: float, vocab_size: int) -> float:
    """At 4 bits, a table of tokens keeps 8, and any other matrix has its scales."""
    if bits == 4:
        bits = 8 if vocab_size in shape else 4 + 16 / quantize.BLOCK_SIZE
    return math.prod(shape) * bits / 8


def write(
    path: Path,
    signatures: Signatures,
    manifest: Manifest,
    weight_bits: int,
    calibration: Calibration | None,
    progress: ExportProgress,
) -> None:
    """Writes the file.

    Args:
        path: In a temporary folder, since a SavedModel is left beside the file.
        signatures: The file's functions, which this traces.
        manifest: The file's metadata. This adds the state and the oldest runtime.
        weight_bits: 32, 8 or 4.
        calibration: What 4-bit weights learn their rounding from, if anything.
        progress: It is told when the conversion begins, and when the storing does.
    """
    # These import LiteRT, which the export of a SavedModel does without.
    from keras_samplers.litert.export import boundary, flatbuffer, weights

    saved_model_folder = path.with_name("saved_model")
    with backend.collecting_stand_ins() as variables:
        signature_names = saved_model.write(saved_model_folder, signatures)
        default_shapes = signatures.default_shapes()

    progress.begin_stage("Converting")
    content = converter.convert(saved_model_folder, signature_names)

    progress.begin_stage("Storing the weights")
    with paused_collection():
        file = flatbuffer.FlatbufferFile(content)
        source_vocab_size = (manifest.encoder_decoder or {}).get("source_vocab_size")
        store = weights.WeightStore(file, variables, calibration)
        weights.fill_in(
            file, store, weight_bits, manifest.vocab_size, source_vocab_size
        )
        boundary.replace_identities(file)
        if custom_ops := file.custom_op_names():
            converter.refuse_ops(custom_ops)
        boundary.remove_copies_of_the_cache(file)
        boundary.give_outputs_their_own_ops(file)
        boundary.set_default_shapes(file, default_shapes)
        litert_version = versions.INT4 if weight_bits == 4 else versions.OLDEST
        file.raise_min_runtime_version(versions.TENSORFLOW_LITE[litert_version])
        manifest = dataclasses.replace(
            signatures.with_state_names(manifest),
            min_litert_version=versions.spell(litert_version),
        )
        file.set_metadata(METADATA_NAME, self_test.with_room(manifest))
        file.write(path)


def loaders(path: Path) -> Loaders:
    """For `verify`: a function that opens the file, for each of LiteRT's runtimes."""
    return {
        "`Interpreter`": lambda: InterpreterRuntime(path).functions(),
        "`CompiledModel`": lambda: CompiledModelRuntime(path).functions(),
    }
