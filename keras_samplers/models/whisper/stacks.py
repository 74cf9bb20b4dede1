"""Builds Whisper's encoder and decoder from KerasHub's layers."""

import keras

from keras_samplers.models.checkpoints.config import Config
from keras_samplers.models.keras_hub import stock
from keras_samplers.models.keras_hub.classes import import_keras_hub
from keras_samplers.models.whisper.log_mel import LogMel
from keras_samplers.speech import features

_STRIDES = (1, features.FRAMES_PER_POSITION)  # Of the two convolutions.
_EPSILON = 1e-5


def build_encoder(config: Config, dtype: object) -> keras.Model:
    """From one window's samples to its encoding."""
    samples = keras.Input([config["spec"]["window_length"]], name="samples")
    hidden = LogMel(config["num_mel_bins"], name="log_mel")(samples)
    options = {"data_format": "channels_last", "dtype": dtype}
    for stride in _STRIDES:
        hidden = keras.layers.ZeroPadding1D(1, **options)(hidden)
        hidden = keras.layers.Conv1D(
            config["d_model"], 3, stride, activation="gelu", **options
        )(hidden)
    positions = config["max_source_positions"]
    hidden = _apply_stack(config, "encoder", positions, dtype, hidden)
    return keras.Model(samples, hidden, name="encoder")


def build_decoder(
    config: Config, dtype: object, encoder_output: keras.KerasTensor
) -> keras.Model:
    """From an encoding, such as `encoder_output`, and token ids to logits."""
    encoding = keras.Input(
        encoder_output.shape[1:], dtype=encoder_output.dtype, name="encoding"
    )
    token_ids = keras.Input([None], dtype="int32", name="token_ids")
    embedding = import_keras_hub().layers.ReversibleEmbedding(
        config["vocab_size"],
        config["d_model"],
        tie_weights=config["tie_word_embeddings"],
        dtype=dtype,
        name="token_embedding",
    )
    positions = config["max_target_positions"]
    hidden = embedding(token_ids)
    hidden = _apply_stack(config, "decoder", positions, dtype, hidden, encoding)
    logits = embedding(hidden, reverse=True)
    return keras.Model([encoding, token_ids], logits, name="decoder")


def _apply_stack(
    config: Config,
    side: str,
    num_positions: int,
    dtype: object,
    hidden: keras.KerasTensor,
    *encoding: keras.KerasTensor,
) -> keras.KerasTensor:
    """Applies the positions, layers and norm of the `"encoder"` or the `"decoder"`."""
    hub_layers = import_keras_hub().layers
    positions = hub_layers.PositionEmbedding(
        num_positions, dtype=dtype, name="position_embedding"
    )
    positions.trainable = side == "decoder"  # The encoder's are fixed sinusoids.
    hidden = keras.layers.Add(dtype=dtype)([hidden, positions(hidden)])
    for i in range(config[f"{side}_layers"]):
        hidden = getattr(hub_layers, f"Transformer{side.title()}")(
            intermediate_dim=config[f"{side}_ffn_dim"],
            num_heads=config[f"{side}_attention_heads"],
            dropout=config["dropout"],
            activation="gelu",
            layer_norm_epsilon=_EPSILON,
            normalize_first=True,
            dtype=dtype,
            name=f"layer_{i}",
        )(hidden, *encoding)
    norm = keras.layers.LayerNormalization(epsilon=_EPSILON, dtype=dtype, name="norm")
    return norm(hidden)


def layers_of(stack: keras.Model, class_name: str) -> list[keras.Layer]:
    return [layer for layer in stack.layers if stock.has_class(layer, class_name)]
