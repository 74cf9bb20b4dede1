"""Remembers which Hugging Face checkpoint each loaded model came from."""

import warnings
import weakref

import keras

from keras_samplers.models.checkpoints.refusals import CheckpointError
from keras_samplers.models.families import family_of_model_type
from keras_samplers.models.keras_hub import private
from keras_samplers.text.hugging_face.checkpoint import Checkpoint

# We add this key to the config of a model that got a head of its own although
# KerasHub's backbone always ties it. A saved model is then rebuilt with one too.
UNTIED_BY_US = "keras_samplers_untied_head"

_CHECKPOINTS: weakref.WeakKeyDictionary[keras.Model, Checkpoint] = (
    weakref.WeakKeyDictionary()
)


def attach(model: keras.Model, checkpoint: Checkpoint) -> None:
    """Ties a KerasHub task that was just converted or rebuilt to its checkpoint.

    This applies the family's corrections. From then on, any `Generator` around the
    model uses the checkpoint's tokenizer and settings.
    """
    stored = checkpoint.stored_config
    if stored.get(UNTIED_BY_US):
        private.untie(model.backbone.token_embedding)
    family = family_of_model_type(stored["model_type"])
    backbone = getattr(model, "backbone", model)  # An `EncoderDecoder` has none.
    try:
        family.correct_backbone(backbone, family.read_config(stored))
    except CheckpointError as error:  # An earlier release saved it, so it must open.
        warnings.warn(
            f"This model may answer unlike its checkpoint. {error}", stacklevel=2
        )
    _CHECKPOINTS[model] = checkpoint


def checkpoint_of(model: keras.Model) -> Checkpoint | None:
    """Returns the checkpoint that is attached to `model`, if any."""
    return _CHECKPOINTS.get(model)
