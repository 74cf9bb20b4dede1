"""Checks the arguments of an export, then writes and tests the file."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_samplers import _checks, _limits
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor
from keras_samplers.models.engine import Engine
from keras_samplers.models.export import check, files, litert
from keras_samplers.models.export.signatures import Signatures


def export(
    engine: Engine,
    filepath: Any,
    format: Any,
    max_length: Any,
    batch_size: Any,
    stop_ids: Tensor | None,
    quantize: Any,
) -> None:
    lite = _checks.choice("format", format, ("tf_saved_model", "litert")) == "litert"
    length = _checks.integer("max_length", max_length, 2)
    if length > (engine.context or length):
        expected = f"at most the model's context, {engine.context}"
        raise ValueError(complaint("max_length", expected, length))
    _checks.integer("max_length", length, 2, _limits.EXPORT_LENGTH)
    batch_size = _checks.optional_integer("batch_size", batch_size, 1)
    int8 = _checks.choice("quantize", quantize, (None, "int8")) == "int8"
    if int8 and not lite:
        raise ValueError(
            complaint("quantize", 'None, unless the format is "litert"', quantize)
        )
    engine.check_memory(batch_size or 1, length, length, length)
    if lite:
        litert.check_installed()
    signatures = Signatures(engine, length, batch_size, stop_ids)
    with files.replacing(filepath, folder=not lite) as path:
        _write(signatures, path, lite, int8)


def _write(signatures: Signatures, path: Path, lite: bool, int8: bool) -> None:
    archive = signatures.archive()
    folder = path.with_name("saved_model") if lite else path
    archive.write_out(str(folder), verbose=False)
    if lite:
        litert.convert(folder, path, int8)
    loaded = litert.load(path) if lite else tf.saved_model.load(str(path))
    file = (
        loaded if lite else {name: getattr(loaded, name) for name in litert.SIGNATURES}
    )
    # A sampler that owns its randomness cannot be made to repeat itself.
    exact = not int8 and signatures.engine.method.hook is None
    check.verify(signatures, signatures.functions, file, exact)
