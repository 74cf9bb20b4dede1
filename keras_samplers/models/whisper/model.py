"""`Whisper`: an `EncoderDecoder` from samples to text, which detects the language."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.speech.whisper_spec import WhisperSpec


@keras.saving.register_keras_serializable(package="keras_samplers")
class Whisper(EncoderDecoder):
    """What `from_preset` makes of a Whisper checkpoint.

    Args:
        model: The decoder, from the encoder's output and token ids to logits.
        encoder: From samples `[batch, window length]` to a sequence.
        spec: The config of a `WhisperSpec`.
        **kwargs: As for `EncoderDecoder`.
    """

    def __init__(
        self,
        model: keras.Model,
        *,
        encoder: keras.Model,
        spec: dict[str, Any],
        **kwargs: Any,
    ) -> None:
        token_ids = {key: spec[key] for key in ("start_token_id", "end_token_id")}
        super().__init__(model, encoder=encoder, **kwargs | token_ids)
        self.spec = WhisperSpec.from_config(spec)

    @property
    def token_embedding(self) -> keras.Layer:
        return self.model.get_layer("token_embedding")

    def _pack(
        self,
        source: Tensor,
        source_mask: Tensor | None,
        target: Tensor,
        target_mask: Tensor | None,
        training: bool | None,
    ) -> Tree:
        encoding = self._encode(source, source_mask, training)

        def first_logits(start_ids: Tensor) -> Tensor:
            logits = self.model([encoding, start_ids], training=False)[:, 0]
            return ops.cast(ops.stop_gradient(logits), "float32")

        if target_mask is not None:  # `Generator` made this target, from its prompt.
            target = with_language(target, self.spec, first_logits)
        return [encoding, target]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"spec": self.spec.get_config()}


def with_language(
    token_ids: Tensor, spec: WhisperSpec, first_logits: Callable[[Tensor], Tensor]
) -> Tensor:
    """Fills in the language in those rows of `token_ids` `[B, T]` that ask for it.

    As in Transformers, it is the likeliest language after the start token alone.

    Args:
        token_ids: The decoder's prompts, and anything around them.
        spec: The model's special tokens.
        first_logits: Gives the logits `[B, V]` after the first of the ids `[B, 2]`.
    """
    if not spec.language_ids:
        return token_ids
    token_ids = ops.cast(token_ids, "int32")
    # Keras warns of attention over a single position, so there is a spare one.
    start_ids = backend.constant(np.full(2, spec.start_token_id, "int32"))
    logits = first_logits(ops.zeros_like(token_ids[:, :1]) + start_ids)
    language_ids = backend.constant(
        np.array(sorted(spec.language_ids.values()), "int32")
    )
    best = backend.argmax(backend.gather(logits, language_ids, axis=1))
    detected = backend.gather(language_ids, best)
    previous_ids = ops.pad(token_ids[:, :-1], [[0, 0], [1, 0]], constant_values=-1)
    asks = ops.logical_and(
        previous_ids == spec.start_token_id, token_ids == spec.end_token_id
    )
    return ops.where(asks, detected[:, None], token_ids)
