"""Recognises the objects of KerasHub, which is an optional dependency."""

import sys
from typing import Any

import keras


def is_hub(obj: object, *names: str) -> bool:
    """Whether `obj` is of a class in `keras_hub.models`, without importing it."""
    module = sys.modules.get("keras_hub")
    return module is not None and any(
        isinstance(obj, getattr(module.models, name, ())) for name in names
    )


def serialize_model(model: keras.Model) -> dict[str, Any]:
    config = keras.saving.serialize_keras_object(model)
    if is_hub(model, "CausalLM"):
        config.pop("compile_config", None)  # KerasHub would skip it, with a warning.
    return config
