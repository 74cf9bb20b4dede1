"""Turns a Hugging Face checkpoint's config and tensors into a KerasHub backbone."""

import contextlib
import warnings

import keras

from keras_samplers.models.checkpoints.config import Config, is_for_unknown_code
from keras_samplers.models.checkpoints.deferred import DeferredInitialization
from keras_samplers.models.checkpoints.refusals import CheckpointError, unsupported
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.families.family import Family, UncomparedFamily
from keras_samplers.models.keras_hub import private

_STACK_LEVEL = 6  # That of the caller of `Generator.from_preset`.
_HARMLESS_TENSORS = (
    r".*rotary_emb\.inv_freq",  # Transformers computes it again, too.
    r"v_head\..*",  # The value head that TRL trains beside a model.
)


def checked_config(family: Family, stored: Config) -> Config:
    """Returns the config as the family reads it, and reports all that we don't know."""
    config = family.read_config(stored)
    model_type = stored["model_type"]
    if isinstance(family, UncomparedFamily):
        warnings.warn(
            f"We have not compared the model type {model_type!r} with Transformers. "
            "KerasHub converts it, and may ignore keys of its config.json.",
            stacklevel=_STACK_LEVEL,
        )
        return config
    unknown = family.config_keys[model_type].unknown(stored)
    for key, value in unknown.items():
        if value and is_for_unknown_code(stored):
            raise unsupported(key, "absent, since we do not know what it does", value)
    if unknown:
        warnings.warn(
            f"These keys of config.json are ignored, as in Transformers: {[*unknown]}",
            stacklevel=_STACK_LEVEL,
        )
    return config


def convert(
    family: Family, config: Config, weights: CheckpointWeights, dtype: object
) -> tuple[keras.Model, bool]:
    """Returns the backbone with its weights, and whether we had to untie its head."""
    has_named_embedding = bool(family.embedding_names)
    if has_named_embedding:
        config = config | {"tie_word_embeddings": _tie_head(family, config, weights)}
    skips = family.skips_initializers
    with DeferredInitialization() if skips else contextlib.nullcontext():
        backbone = family.build_backbone(config, dtype)
        must_untie = (
            has_named_embedding
            and backbone.token_embedding.tie_weights
            and not config["tie_word_embeddings"]
        )
        if must_untie:
            private.untie(backbone.token_embedding)
        family.copy_weights(backbone, config, weights)
        if has_named_embedding:
            _copy_head(backbone.token_embedding, weights, family.head_name)
        harmless = [*_HARMLESS_TENSORS, *family.harmless_tensors(config)]
        _report_unread(family, weights.unread(harmless))
    return backbone, must_untie


def _copy_head(embedding: keras.Layer, weights: CheckpointWeights, name: str) -> None:
    """Copies an untied head, unless the family has done so."""
    if embedding.tie_weights or weights.is_assigned(embedding.reverse_embeddings):
        return
    weights.assign(embedding.reverse_embeddings, weights.get_tensor(name).T, name)


def _report_unread(family: Family, names: list[str]) -> None:
    """Refuses unread tensors. Of an uncompared family we can't tell if they matter."""
    if not names:
        return
    tensors = names[0] + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")
    if isinstance(family, UncomparedFamily):
        message = f"KerasHub's converter did not read the tensor {tensors}."
        warnings.warn(message, stacklevel=_STACK_LEVEL + 1)
        return
    raise CheckpointError(
        f"The model that config.json describes has no place for the tensor {tensors}. "
        "Choose another checkpoint, or run this one with Transformers."
    )


def _tie_head(family: Family, config: Config, weights: CheckpointWeights) -> bool:
    """Ties the tensors that the config ties, and says if the head is the embedding.

    As in Transformers, a stored head that differs from the embedding is used, whatever
    the config says.
    """
    embedding, *copies = family.embedding_names
    may_tie = bool(config["tie_word_embeddings"])
    weights.tie(embedding, *copies, *([family.head_name] if may_tie else []))
    for name in copies:
        if not weights.are_equal(embedding, name):
            raise CheckpointError(
                f"The tensor {name} must equal {embedding}, since the model has only "
                "one embedding. Run this checkpoint with Transformers."
            )
    return may_tie and weights.are_equal(embedding, family.head_name)
