"""Recognises the classes of KerasHub, which is an optional dependency."""

import sys
from types import ModuleType


def is_hub(obj: object, *class_names: str) -> bool:
    """Whether `obj` is an instance of one of these classes in `keras_hub.models`.

    It does not import KerasHub: if nobody has done so, `obj` cannot come from it.
    """
    keras_hub = sys.modules.get("keras_hub")
    return keras_hub is not None and any(
        isinstance(obj, getattr(keras_hub.models, name, ())) for name in class_names
    )


def import_keras_hub() -> ModuleType:
    """Returns the module `keras_hub`, or raises an error that says how to get it."""
    try:
        import keras_hub
    except Exception as error:  # A KerasHub that does not fit Keras raises anything.
        raise ImportError(
            "Pretrained models need KerasHub, in a version that fits Keras. In this "
            'project\'s folder, run `pip install ".[hub]"`. '
            f"Received: {type(error).__name__}: {error}"
        ) from error
    return keras_hub
