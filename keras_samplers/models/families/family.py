"""`Family`: the contract that each model family's file fulfils."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType, ModuleType
from typing import Any

import keras

from keras_samplers.models.checkpoints.config import (
    UNQUANTIZED_KEYS,
    Config,
    ConfigKeys,
)
from keras_samplers.models.checkpoints.refusals import unsupported
from keras_samplers.models.checkpoints.weights import HEAD, CheckpointWeights
from keras_samplers.models.keras_hub import converters
from keras_samplers.models.keras_hub.stock import Unsupported
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.text.hugging_face.checkpoint import Checkpoint


class Family:
    """All that the library knows about one model family. Override what applies.

    By default, KerasHub's converter builds the backbone and copies the tensors, and the
    model runs through KerasHub's own forward pass. Every `config` below is what
    `read_config` returned.
    """

    task_name: str = "CausalLM"
    """The name of the family's task class in `keras_hub.models`."""
    config_keys: Mapping[str, ConfigKeys] = MappingProxyType({})
    """The keys of `config.json`, for each `model_type` that means this family."""
    embedding_names: tuple[str, ...] = ("embed_tokens.weight",)
    """The short names under which a checkpoint may store the token embedding.

    With none, the head is left to `copy_weights`.
    """
    head_name: str = HEAD
    """The short name of the head's matrix."""
    default_sampler: str = "top_k"
    """The sampler of a `Generator` for which the user names none."""
    transposed_tensors: str = ""
    """A regex for the short names of matrices that are stored `[inputs, outputs]`."""
    skips_initializers: bool = True
    """Whether loading may skip the random initial weights, which saves time and memory.

    Every variable of the backbone must then come from an initializer, as
    `DeferredInitialization` needs.
    """

    def read_config(self, stored: Config) -> Config:
        """Returns a stored config in one spelling, with Transformers' defaults.

        Raises:
            CheckpointError: For a value that the model could not honour.
        """
        return self.resolve(self.config_keys[stored["model_type"]].read(stored))

    def resolve(self, config: Config) -> Config:
        """Works out the values that depend on others, and checks them."""
        return config

    def read_other_files(
        self, config: Config, checkpoint: Checkpoint, read: Callable[[str], Config]
    ) -> Config:
        """Returns `config` with what the model needs from the checkpoint's other files.

        `read` gives the content of a JSON file by its name, or `{}` if there is none.
        """
        return config

    def sampler_config(self, generation_config: Config) -> Config:
        """Returns the generation config without the keys that the model honours."""
        return generation_config

    def backbone_arguments(self, config: Config) -> dict[str, Any]:
        """Returns the backbone's arguments that KerasHub's converter gets wrong."""
        return {}

    def build_backbone(self, config: Config, dtype: object) -> keras.Model:
        """Returns a KerasHub backbone of the config's sizes, without its weights.

        A family that KerasHub has no task for returns an `EncoderDecoder` instead.
        """
        converter = _converter(config)
        arguments = converter.convert_backbone_config(config)
        arguments |= self.backbone_arguments(config)
        return converter.backbone_cls(**arguments, dtype=dtype)

    def copy_weights(
        self, backbone: keras.Model, config: Config, weights: CheckpointWeights
    ) -> None:
        """Copies a tensor into each variable. An untied head may be left out."""
        converters.convert_weights(_converter(config), backbone, config, weights)

    def harmless_tensors(self, config: Config) -> Sequence[str]:
        """Returns regexes for the short names of tensors that need not be read."""
        return []

    def correct_backbone(self, backbone: keras.Model, config: Config) -> None:
        """Applies the config's values that the backbone's constructor cannot take.

        It runs after a checkpoint is loaded, and again in `load_model`.
        """

    def describe(self, backbone: keras.Model) -> Transformer:
        """Describes a KerasHub backbone for the fast path.

        Raises:
            Unsupported: If the description could differ from the backbone. The model
                then runs through KerasHub's own forward pass.
        """
        raise Unsupported


class UncomparedFamily(Family):
    """Stands for the families that KerasHub converts, and that have no file here."""

    embedding_names = ()
    skips_initializers = False

    def read_config(self, stored: Config) -> Config:
        converter = converters.converter_for(stored["model_type"])
        if converter is None or not converters.task_class_for(converter.backbone_cls):
            expected = "that of a language model for which there is a converter"
            raise unsupported("model_type", expected, stored["model_type"])
        UNQUANTIZED_KEYS.read(stored)
        return stored


def _converter(config: Config) -> ModuleType:
    converter = converters.converter_for(config["model_type"])
    assert converter is not None
    return converter
