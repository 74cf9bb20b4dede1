"""Loads a pretrained model with KerasHub."""

import contextlib
import os
import re
import sys
from typing import Any

import keras

from keras_samplers._checks import complaint


def import_keras_hub() -> Any:
    try:
        import keras_hub
    except Exception as error:  # A KerasHub that does not fit Keras raises anything.
        raise ImportError(
            "Pretrained models need KerasHub, in a version that fits Keras. In this "
            'project\'s folder, run `pip install ".[hub]"`. '
            f"Received: {type(error).__name__}: {error}"
        ) from error
    return keras_hub


def load_preset(name: Any, **kwargs: Any) -> keras.Model:
    """The causal or seq2seq task that KerasHub has for `name`."""
    if not isinstance(name, str | os.PathLike):
        raise TypeError(complaint("name", "a preset's name, handle or folder", name))
    keras_hub = import_keras_hub()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Downloads report progress.
            return keras_hub.models.CausalLM.from_preset(os.fspath(name), **kwargs)
    except Exception as error:  # Hubs, files and converters each have their own.
        cause = " ".join(str(error).split())
        cause = cause if len(cause) <= 300 else f"{cause[:300]}..."
        bare = re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(name)) and not os.path.exists(
            name
        )
        handle = f"hf://{name if bare else 'owner/model'}"
        raise ValueError(
            f'Could not load a language model. Give "{handle}", the name of a '
            f"KerasHub preset, or a folder. {type(error).__name__}: {cause} "
            f"Received: name={os.fspath(name)!r}"
        ) from error
