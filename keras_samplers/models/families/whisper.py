"""Whisper, from Radford et al. 2022.

KerasHub has no task for it, and its backbone cannot have the shallow decoder of turbo
or distil-whisper. So `models/whisper/` builds an `EncoderDecoder` of its layers.
"""

from collections.abc import Callable
from types import MappingProxyType

import keras

from keras_samplers.models.checkpoints import standard_layers
from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import (
    require_count,
    require_one_of,
)
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.families.family import Family
from keras_samplers.models.whisper import generation_file
from keras_samplers.models.whisper.model import Whisper
from keras_samplers.models.whisper.stacks import build_decoder, build_encoder, layers_of
from keras_samplers.speech import features
from keras_samplers.speech.audio import SAMPLING_RATE
from keras_samplers.text.hugging_face.checkpoint import Checkpoint

_SIZES = {
    "vocab_size": 51865,
    "num_mel_bins": 80,
    "d_model": 384,
    "max_source_positions": 1500,
    "max_target_positions": 448,
    "encoder_layers": 4,
    "decoder_layers": 4,
    "encoder_ffn_dim": 1536,
    "decoder_ffn_dim": 1536,
    "encoder_attention_heads": 6,
    "decoder_attention_heads": 6,
}
_KEYS = COMMON_KEYS | ConfigKeys(
    honoured=_SIZES
    | {
        "dropout": 0.0,
        "tie_word_embeddings": True,
        "bos_token_id": 50256,
        "eos_token_id": 50256,
        "decoder_start_token_id": 50257,
        "begin_suppress_tokens": [220, 50256],
        "forced_decoder_ids": None,
    },
    required={"activation_function": ("gelu",), "is_encoder_decoder": (True,)},
    harmless=(
        *("encoder_layerdrop", "decoder_layerdrop", "activation_dropout", "init_std"),
        *("apply_spec_augment", "mask_time_prob", "mask_time_length"),
        *("mask_time_min_masks", "mask_feature_prob", "mask_feature_length"),
        *("mask_feature_min_masks", "use_weighted_layer_sum", "classifier_proj_size"),
        "median_filter_width",
        "scale_embedding",  # Transformers works out the scale, and never applies it.
    ),
    aliases={
        "hidden_size": "d_model",
        "num_attention_heads": "encoder_attention_heads",
        "num_key_value_heads": "encoder_attention_heads",
        "num_hidden_layers": "encoder_layers",
    },
)

_FEATURE_KEYS = ConfigKeys(
    required={
        "feature_extractor_type": ("WhisperFeatureExtractor",),
        "sampling_rate": (SAMPLING_RATE,),
        "n_fft": (features.FRAME_LENGTH,),
        "hop_length": (features.HOP_LENGTH,),
        "padding_value": (0.0,),
        "padding_side": ("right",),
        "dither": (0.0,),
    }
)


class WhisperFamily(Family):
    task_name = "Whisper"
    config_keys = MappingProxyType({"whisper": _KEYS})
    embedding_names = ("decoder.embed_tokens.weight",)
    head_name = "proj_out.weight"
    default_sampler = "model"

    def resolve(self, config: Config) -> Config:
        for key in _SIZES:
            require_count(key, config[key])
        return config

    def read_other_files(
        self, config: Config, checkpoint: Checkpoint, read: Callable[[str], Config]
    ) -> Config:
        positions = config["max_source_positions"]
        window_length = positions * features.FRAMES_PER_POSITION * features.HOP_LENGTH
        _check_feature_extractor(read, config["num_mel_bins"], window_length)
        spec = generation_file.read_special_tokens(config, checkpoint) | {
            "window_length": window_length,
            "num_mel_bins": config["num_mel_bins"],
            "max_target_length": config["max_target_positions"],
        }
        return config | {"spec": spec}

    def sampler_config(self, generation_config: Config) -> Config:
        return generation_file.sampler_settings(generation_config)

    def build_backbone(self, config: Config, dtype: object) -> keras.Model:
        encoder = build_encoder(config, dtype)
        decoder = build_decoder(config, dtype, encoder.output)
        return Whisper(decoder, encoder=encoder, spec=config["spec"], dtype=dtype)

    def copy_weights(
        self, backbone: keras.Model, config: Config, weights: CheckpointWeights
    ) -> None:
        weights.port_weight(
            backbone.token_embedding.embeddings, self.embedding_names[0]
        )
        for i, layer in enumerate(layers_of(backbone.encoder, "Conv1D"), start=1):
            name = f"encoder.conv{i}"
            weights.port_weight(layer.kernel, f"{name}.weight", lambda x, _: x.T)
            weights.port_weight(layer.bias, f"{name}.bias")
        for side, stack in (("encoder", backbone.encoder), ("decoder", backbone.model)):
            table = stack.get_layer("position_embedding").position_embeddings
            weights.port_weight(table, f"{side}.embed_positions.weight")
            for i, layer in enumerate(layers_of(stack, f"Transformer{side.title()}")):
                name = f"{side}.layers.{i}"
                standard_layers.copy_layer(weights, layer, name, has_key_bias=False)
            norm = stack.get_layer("norm")
            standard_layers.copy_norm(weights, norm, f"{side}.layer_norm")


def _check_feature_extractor(
    read: Callable[[str], Config], num_mel_bins: int, window_length: int
) -> None:
    """Refuses settings under which Transformers would compute another spectrogram."""
    where = "processor_config.json"
    stored = read(where).get("feature_extractor")
    if not stored:
        where = "preprocessor_config.json"
        stored = read(where)
    if not stored:
        return
    _FEATURE_KEYS.read(stored, where)
    sizes = {
        "feature_size": num_mel_bins,
        "chunk_length": window_length / SAMPLING_RATE,
    }
    stored = {"feature_size": 80, "chunk_length": 30} | stored
    for key, size in sizes.items():
        require_one_of(key, [size], stored[key], where)
