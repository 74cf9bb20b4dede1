"""Reaches KerasHub's converters for Hugging Face checkpoints, which are private."""

import contextlib
import io
from types import ModuleType
from typing import Any

import keras
import numpy as np

from keras_samplers.models.checkpoints.refusals import CheckpointError
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.keras_hub.classes import import_keras_hub


def converter_for(model_type: str) -> ModuleType | None:
    """Returns the module that converts this `model_type`, if KerasHub has one.

    It has a `backbone_cls`, and `convert_backbone_config`, which turns a config into
    the arguments of that class.
    """
    from keras_hub.src.utils.transformers.preset_loader import TransformersPresetLoader

    try:
        return TransformersPresetLoader("", {"model_type": model_type}).converter
    except ValueError:
        return None


class _Loader:
    """Has what the converters use of KerasHub's `SafetensorLoader`."""

    safetensor_config = None  # With it, some converters would list unread tensors.

    def __init__(self, weights: CheckpointWeights) -> None:
        self._weights = weights
        self.port_weight = weights.port_weight
        self.last_name: str | None = None  # Of the latest `get_tensor`.

    def get_tensor(self, name: str) -> np.ndarray:
        self.last_name = name
        return self._weights.get_tensor(name)


def convert_weights(
    converter: ModuleType,
    backbone: keras.Model,
    config: dict[str, Any],
    weights: CheckpointWeights,
) -> None:
    """Lets a converter copy `weights` into `backbone`, without its printed remarks."""
    loader = _Loader(weights)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            converter.convert_weights(backbone, loader, config)
    except ValueError as error:
        if isinstance(error, CheckpointError) or loader.last_name is None:
            raise
        # Converters stack the experts' tensors, and assign those themselves.
        raise CheckpointError(
            f"The tensor {loader.last_name}, or one beside it, does not fit the sizes "
            "in config.json. Use the config.json that it was saved with."
        ) from error


def preset_backbone_class(preset: str) -> type[keras.Model]:
    """Returns the class of the backbone of one of KerasHub's own presets."""
    from keras_hub.src.utils.preset_utils import get_preset_loader

    return get_preset_loader(preset).check_backbone_class()


def task_class_for(backbone_class: type[keras.Model]) -> Any:
    """Returns KerasHub's causal or seq2seq task for a backbone, or `None`.

    KerasHub itself picks one out of a set. For Gemma 4, that is at times the task of
    its draft model, the "assistant".
    """
    models = import_keras_hub().models
    # The classes in `uneven_backbones.py` use the task of the class that they extend.
    backbone_class = getattr(backbone_class, "stock_class", backbone_class)
    for name, task_class in sorted(vars(models).items()):
        if (
            getattr(task_class, "backbone_cls", None) is backbone_class
            and issubclass(task_class, models.CausalLM)
            and "Assistant" not in name
        ):
            return task_class
    return None
