"""Loads a pretrained model with KerasHub."""

import contextlib
import os
import re
import sys
from typing import Any

import keras

from keras_samplers import _checkpoint_files
from keras_samplers._checks import complaint
from keras_samplers._garbage import paused_collection
from keras_samplers._waits import announced
from keras_samplers.models.checkpoints import bart, checkpoint, corrections, t5
from keras_samplers.models.checkpoints.deferred import FirstValues
from keras_samplers.models.checkpoints.weights import Weights

_FAMILIES: dict[str, Any] = {"t5": t5, "bart": bart}  # Those that we convert ourselves.
# Their layers make every variable from an initializer, as `FirstValues` needs.
_BUILT_LAZILY = {"gemma", "gemma2", "gemma3_text", "gpt2", "llama", "mistral"}
_BUILT_LAZILY |= {"qwen2", "qwen3", "smollm3"}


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


@paused_collection()
def load_preset(name: Any, **kwargs: Any) -> keras.Model:
    """The causal or seq2seq task for `name`, with any checkpoint's files attached."""
    if not isinstance(name, str | os.PathLike):
        raise TypeError(complaint("name", "a preset's name, handle or folder", name))
    models, source, own = import_keras_hub().models, os.fspath(name), None
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Downloads report progress.
            own = checkpoint.Checkpoint.read(files := _checkpoint_files.pinned(source))
            with announced(f"Loading {source}..."):
                if own is None:
                    return models.CausalLM.from_preset(source, **kwargs)
                return _load_checkpoint(models, source, files, own, kwargs)
    except Exception as error:  # Hubs, files and converters each have their own.
        cause = " ".join(str(error).split())
        cause = cause if len(cause) <= 300 else f"{cause[:300]}..."
        cause = (
            cause if type(error) is ValueError else f"{type(error).__name__}: {cause}"
        )
        bare = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not os.path.exists(source)
        advice = (
            f'Give "hf://{source if bare else "owner/model"}", the name of a KerasHub '
            "preset, or a folder. "
        )
        received = "" if "Received: " in cause else f" Received: name={source!r}"
        raise ValueError(
            f"Could not load a language model. {'' if own else advice}{cause}{received}"
        ) from error


def _load_checkpoint(
    models: Any,
    source: str,
    files: str,
    own: checkpoint.Checkpoint,
    kwargs: dict[str, Any],
) -> keras.Model:
    """`files` is `source` pinned to a commit, which KerasHub could not read."""
    if kwargs.get("preprocessor") is not None:  # The user's own wins.
        rest = {k: x for k, x in own.files.items() if k != "tokenizer.json"}
        own = checkpoint.Checkpoint(rest)
    config, load_weights = own.config, kwargs.pop("load_weights", True)
    family = _FAMILIES.get(config["model_type"])
    corrections.check_supported(config, family and family.supported(config))
    if family is not None:
        with FirstValues():
            cls, backbone = family.task(models, config, kwargs.pop("dtype", None))
            if load_weights:
                with Weights(files) as weights:
                    family.copy(backbone, config, weights)
                    weights.check_complete(backbone)
        model = cls(**{"backbone": backbone, "preprocessor": None} | kwargs)
    else:
        folder = source
        if "backbone" not in kwargs and config["model_type"] in _BUILT_LAZILY:
            if load_weights:  # From the folder, KerasHub asks the hub nothing more.
                with Weights(files) as weights:
                    folder = str(weights.folder)
            more = corrections.backbone_arguments(config)
            more |= {"dtype": kwargs.pop("dtype")} if "dtype" in kwargs else {}
            with FirstValues():
                backbone = models.Backbone.from_preset(folder, load_weights, **more)
            kwargs["backbone"] = backbone
        model = models.CausalLM.from_preset(
            folder, load_weights, **{"preprocessor": None} | kwargs
        )
    if "preprocessor" not in kwargs:
        # KerasHub's may need files that the checkpoint can do without.
        with contextlib.suppress(*[Exception] * (own.tokenizer is not None)):
            model.preprocessor = model.preprocessor_cls.from_preset(source)
    checkpoint.attach(model, own)
    return model
