"""Recognises and saves the objects of KerasHub, which is an optional dependency."""

import sys
from typing import Any

import keras

from keras_samplers.models.checkpoints import checkpoint


def is_hub(obj: object, *names: str) -> bool:
    """Whether `obj` is of a class in `keras_hub.models`, without importing it."""
    module = sys.modules.get("keras_hub")
    return module is not None and any(
        isinstance(obj, getattr(module.models, name, ())) for name in names
    )


def serialize_model(model: keras.Model) -> dict[str, Any]:
    """With the files of the checkpoint that it came from."""
    config = keras.saving.serialize_keras_object(model)
    if is_hub(model, "CausalLM"):
        config.pop("compile_config", None)  # KerasHub would skip it, with a warning.
    if (own := checkpoint.checkpoint_of(model)) is not None:
        config["checkpoint"] = own.files
        if own.tokenizer is not None and not _can_be_loaded(model.preprocessor):
            config["config"]["preprocessor"] = None
    return config


def _can_be_loaded(preprocessor: Any) -> bool:
    """Llama 3's tokenizer forgets a checkpoint's own start token, and then fails."""
    if (tokenizer := getattr(preprocessor, "tokenizer", None)) is None:
        return True
    again = tokenizer.from_config(tokenizer.get_config())
    return set(again.special_tokens) <= set(tokenizer.special_tokens)


def deserialize_model(config: dict[str, Any]) -> keras.Model:
    config = dict(config)
    files = config.pop("checkpoint", None)
    model = keras.saving.deserialize_keras_object(config)
    if files is not None:
        checkpoint.attach(model, checkpoint.Checkpoint(dict(files)))
    return model
