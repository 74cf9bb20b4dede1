"""Checks the arguments of an export, then writes and tests the file."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_samplers import _checks, _limits
from keras_samplers._checks import complaint
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.models import request
from keras_samplers.models.adapters.model_set import ModelSet, Watched
from keras_samplers.models.export import check, files, litert
from keras_samplers.models.export.signatures import Signatures
from keras_samplers.models.text.tokenizers import Tokenizer
from keras_samplers.models.transformer.layers import Target


def export(
    model_and_draft: list[Any],
    strategy: Strategy,
    tokenizer: Tokenizer | None,
    filepath: Any,
    format: Any,
    max_length: Any,
    batch_size: Any,
    stop_token_ids: Any,
    quantize: Any,
) -> None:
    config, target = (
        strategy.config,
        Target.FILE if quantize is None else Target.INT8_FILE,
    )
    strategy.check_draft(model_and_draft[1] is not None)
    needed = model_and_draft[: 1 + config.needs_draft]
    models = ModelSet([Watched(model, target) for model in needed])
    models.check(config)
    strategy.check_ids(models.adapters[0].vocab_size)
    stop_ids = request.stop_ids(stop_token_ids, models.adapters[0], tokenizer)
    lite = _checks.choice("format", format, ("tf_saved_model", "litert")) == "litert"
    length = _checks.integer("max_length", max_length, 2)
    if length > (models.context or length):
        expected = f"at most the model's context, {models.context}"
        raise ValueError(complaint("max_length", expected, length))
    _checks.integer("max_length", length, 2, _limits.EXPORT_LENGTH)
    batch_size = _checks.optional_integer("batch_size", batch_size, 1)
    int8 = _checks.choice("quantize", quantize, (None, "int8")) == "int8"
    if int8 and not lite:
        raise ValueError(
            complaint("quantize", 'None, unless the format is "litert"', quantize)
        )
    models.check_memory(config, batch_size or 1, length, length, length)
    if lite:
        litert.check_installed()
    signatures = Signatures(models, strategy, length, batch_size, stop_ids)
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
    exact = not int8 and signatures.strategy.config.hook is None
    check.verify(signatures, signatures.functions, file, exact)
