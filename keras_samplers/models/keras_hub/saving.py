"""Serializes a wrapped model, with its checkpoint, its LoRA and what is frozen."""

import copy
import inspect
from typing import Any

import keras

from keras_samplers.models import lora
from keras_samplers.models.checkpoints.attached import attach, checkpoint_of
from keras_samplers.models.keras_hub.classes import is_hub
from keras_samplers.text.hugging_face.checkpoint import Checkpoint


def serialize_model(model: keras.Model) -> dict[str, Any]:
    """Returns the Keras config of `model`, with its checkpoint's small files if any."""
    config = keras.saving.serialize_keras_object(model)
    if is_hub(model, "CausalLM"):
        config.pop("compile_config", None)  # KerasHub would skip it, with a warning.
        if backbone_config := config["config"].get("backbone"):
            _add_forgotten_arguments(model.backbone, backbone_config["config"])
    if fine_tuning := lora.get_config(model):
        config["fine_tuning"] = fine_tuning
    checkpoint = checkpoint_of(model)
    if checkpoint is not None:
        config["checkpoint"] = checkpoint.files
        preprocessor = getattr(model, "preprocessor", None)
        if checkpoint.tokenizer is not None and not _can_be_loaded(preprocessor):
            config["config"]["preprocessor"] = None
    return config


def deserialize_model(config: dict[str, Any]) -> keras.Model:
    """Rebuilds a model from what `serialize_model` returned."""
    config = dict(config)
    files = config.pop("checkpoint", None)
    fine_tuning = config.pop("fine_tuning", None)
    if files is None:
        model = keras.saving.deserialize_keras_object(config)
    else:
        checkpoint = Checkpoint(dict(files))
        config = _with_llamas_tie(config, checkpoint)
        model = keras.saving.deserialize_keras_object(config)
        attach(model, checkpoint)
    if fine_tuning is not None:  # Last, since `attach` may add a weight.
        # Keras 3.16 would build the weights only after the outermost `from_config`.
        if not model.built and config.get("build_config"):
            model.build_from_config(config["build_config"])
        lora.restore(model, fine_tuning)
    return model


def _add_forgotten_arguments(backbone: keras.Model, config: dict[str, Any]) -> None:
    """Adds to a backbone's `config` the arguments that its `get_config` leaves out.

    Llama's leaves out `tie_word_embeddings`, without which SmolLM2 cannot be loaded.
    """
    for name in inspect.signature(type(backbone).__init__).parameters:
        value = getattr(backbone, name, None)
        if name not in ("dtype", *config) and isinstance(value, int | float | str):
            config[name] = value


def _with_llamas_tie(config: dict[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    """Mends a file of the second release, which did not say that its Llama is tied."""
    if checkpoint.config["model_type"] != "llama":
        return config
    config = copy.deepcopy(config)
    is_tied = checkpoint.config.get("tie_word_embeddings", False)
    config["config"]["backbone"]["config"].setdefault("tie_word_embeddings", is_tied)
    return config


def _can_be_loaded(preprocessor: keras.Layer | None) -> bool:
    """Whether a preprocessor can be rebuilt from its config.

    Llama 3's tokenizer does not save a checkpoint's start token. It goes back to its
    default, and then fails to find that in the vocabulary.
    """
    tokenizer = getattr(preprocessor, "tokenizer", None)
    if tokenizer is None:
        return True
    rebuilt = tokenizer.from_config(tokenizer.get_config())
    return set(rebuilt.special_tokens) <= set(tokenizer.special_tokens)
