"""Loads a KerasHub preset or a Hugging Face checkpoint as a KerasHub task."""

import contextlib
import os
import sys
import warnings
from typing import Any

import keras

from keras_samplers.arguments.checks import complaint
from keras_samplers.models.checkpoints import conversion, lora
from keras_samplers.models.checkpoints.attached import UNTIED_BY_US, attach
from keras_samplers.models.checkpoints.config import Config
from keras_samplers.models.checkpoints.refusals import CheckpointError
from keras_samplers.models.checkpoints.tensor_files import open_tensors
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.families import family_of_model_type
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import converters
from keras_samplers.models.keras_hub.classes import import_keras_hub
from keras_samplers.process.garbage import paused_collection
from keras_samplers.process.waits import announced
from keras_samplers.text.hugging_face import repository
from keras_samplers.text.hugging_face.checkpoint import Checkpoint

_MAX_CAUSE_LENGTH = 300  # Of another library's error message, when it is part of ours.
_NO_TOKENIZER = (
    "It has no tokenizer.json. Write one with `save_pretrained` of "
    "`transformers.AutoTokenizer`, or pass `preprocessor=None` and use ids."
)
_TOKEN_ID_KEYS = (
    *("bos_token_id", "eos_token_id"),
    *("decoder_start_token_id", "forced_eos_token_id"),
)


@paused_collection()
def load_preset(name: object, **kwargs: Any) -> keras.Model:
    """Returns the causal or seq2seq task for `name`, with any checkpoint attached.

    Args:
        name: The name of a KerasHub preset, `hf://owner/model`, or a folder.
        **kwargs: As for KerasHub's `CausalLM.from_preset`.
    """
    if not isinstance(name, str | os.PathLike):
        raise TypeError(complaint("name", "a preset's name, handle or folder", name))
    import_keras_hub()
    source = os.fspath(name)
    files = None
    try:
        # Downloads report their progress on standard output.
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            # KerasHub's T5 hands Keras's masks to layers that have no use for them.
            warnings.filterwarnings(
                "ignore", "Layer .* was passed an input with a mask"
            )
            files = _CheckpointFiles(source)
            with announced(f"Loading {source}..."):
                if files.checkpoint is None:
                    return _load_keras_hub_preset(source, **kwargs)
                return _load_checkpoint(files, files.checkpoint, **kwargs)
    except Warning:  # The user has asked for warnings to be raised.
        raise
    except CheckpointError as error:
        subject = repr(source)
        if files is not None and files.base_source != source:
            subject += f" on its `base_model_name_or_path`, {files.base_source!r}"
        raise ValueError(f"Could not load {subject}. {error}") from error
    except Exception as error:  # Hubs, files and converters each raise other kinds.
        is_checkpoint = files is not None and files.checkpoint is not None
        raise ValueError(_failure_message(error, source, is_checkpoint)) from error


class _CheckpointFiles:
    """Finds the files of a checkpoint, or of an adapter and its base model.

    Attributes:
        checkpoint: The small files, or `None` for anything but a Hugging Face model.
        base_source: Where the base model is, in a form that KerasHub can read.
    """

    def __init__(self, source: str) -> None:
        self._source = repository.pinned(source)
        self._adapter_config = lora.read_adapter_config(self._source)
        if self._adapter_config is None:
            self.base_source = source
            self._pinned_base = self._source
            self.checkpoint = Checkpoint.read(self._source)
        else:
            self.base_source = lora.base_model_source(source, self._adapter_config)
            self._pinned_base = repository.pinned(self.base_source)
            self.checkpoint = Checkpoint.read(self._pinned_base, self._source)

    def read_json(self, name: str) -> Config:
        """The content of the adapter's file, else the base model's, else `{}`."""
        path = repository.find(self._source, name)
        path = path or repository.find(self._pinned_base, name)
        return {} if path is None else repository.read_object(path)

    def open_weights(
        self, family: Family, open_files: contextlib.ExitStack
    ) -> CheckpointWeights:
        """Opens the tensors' files, which `open_files` will close."""
        adapter = None
        if self._adapter_config is not None:
            adapter = lora.LoraAdapter(self._source, self._adapter_config, open_files)
        tensors = open_tensors(self._pinned_base, "model", open_files)
        return CheckpointWeights(tensors, adapter, family.transposed_tensors)


def _failure_message(error: Exception, source: str, is_checkpoint: bool) -> str:
    cause = " ".join(str(error).split())
    if len(cause) > _MAX_CAUSE_LENGTH:
        cause = f"{cause[:_MAX_CAUSE_LENGTH]}..."
    if type(error) is not ValueError:
        cause = f"{type(error).__name__}: {cause}"
    if "Received: " not in cause:
        cause += f" Received: name={source!r}"
    if is_checkpoint:
        return f"Could not load a language model. {cause}"
    lacks_prefix = repository.is_repository_name(source) and not os.path.exists(source)
    example = source if lacks_prefix else "owner/model"
    return (
        f'Could not load a language model. Give "hf://{example}", the name of a '
        f"KerasHub preset, or a folder. {cause}"
    )


def _load_keras_hub_preset(source: str, /, **kwargs: Any) -> keras.Model:
    task_class = converters.task_class_for(converters.preset_backbone_class(source))
    # The base class finds a user's own task, or says that there is none.
    task_class = task_class or import_keras_hub().models.CausalLM
    return task_class.from_preset(source, **kwargs)


def _load_checkpoint(
    files: _CheckpointFiles,
    checkpoint: Checkpoint,
    /,
    load_weights: bool = True,
    dtype: object = None,
    backbone: keras.Model | None = None,
    **task_kwargs: Any,
) -> keras.Model:
    """Loads a Hugging Face checkpoint. The keywords are those of `from_preset`."""
    family = family_of_model_type(checkpoint.stored_config["model_type"])
    config = conversion.checked_config(family, checkpoint.stored_config)
    checkpoint = _with_default_token_ids(checkpoint, config)
    config = family.read_other_files(config, checkpoint, files.read_json)
    if task_kwargs.get("preprocessor") is not None:  # It replaces the tokenizer.
        checkpoint = checkpoint.without("tokenizer.json")

    if backbone is None and not load_weights:
        backbone = family.build_backbone(config, dtype)
    elif backbone is None:
        with contextlib.ExitStack() as open_files:
            weights = files.open_weights(family, open_files)
            backbone, was_untied = conversion.convert(family, config, weights, dtype)
        if was_untied:
            checkpoint = checkpoint.with_config({UNTIED_BY_US: True})

    if isinstance(backbone, EncoderDecoder):
        model = backbone
        _check_without_task(checkpoint, task_kwargs)
    else:
        task_class = converters.task_class_for(type(backbone))
        model = task_class(backbone=backbone, **{"preprocessor": None} | task_kwargs)
        if "preprocessor" not in task_kwargs:
            source = files.base_source
            model.preprocessor = _load_preprocessor(model, source, checkpoint)
    attach(model, checkpoint)
    return model


def _check_without_task(checkpoint: Checkpoint, task_kwargs: dict[str, Any]) -> None:
    """Checks the loading of a model that has neither a task nor a preprocessor."""
    for name, value in task_kwargs.items():
        if (name, value) != ("preprocessor", None):
            expected = "left out, since this model is no KerasHub task"
            raise CheckpointError(complaint(name, expected, value))
    if checkpoint.tokenizer is None and not task_kwargs:
        raise CheckpointError(_NO_TOKENIZER)


def _with_default_token_ids(checkpoint: Checkpoint, config: Config) -> Checkpoint:
    """Adds Transformers' defaults for the ids that no file of the checkpoint gives."""
    if "generation_config.json" in checkpoint.files:
        return checkpoint
    config = config.get("text_config", config)
    missing = [key for key in _TOKEN_ID_KEYS if key not in checkpoint.config]
    defaults = {key: config[key] for key in missing if config.get(key) is not None}
    return checkpoint.with_config(defaults)


def _load_preprocessor(
    model: keras.Model, source: str, checkpoint: Checkpoint
) -> keras.Layer | None:
    """Returns KerasHub's preprocessor. With a `tokenizer.json` we can do without."""
    try:
        return model.preprocessor_cls.from_preset(source)
    except Exception as error:  # It may need other files, or have no converter.
        if checkpoint.tokenizer is not None:
            return None
        raise CheckpointError(_NO_TOKENIZER) from error
