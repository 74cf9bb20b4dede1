"""Whisper, from Radford et al. 2022.

KerasHub has no task for it, and its backbone cannot have the shallow decoder of turbo
or distil-whisper. So we build an `EncoderDecoder` from KerasHub's layers.
"""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import keras

from keras_samplers.arguments import checks
from keras_samplers.models.checkpoints import standard_layers
from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import (
    require_count,
    require_one_of,
    unsupported,
)
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import blocks, describe, stock
from keras_samplers.models.keras_hub.classes import import_keras_hub
from keras_samplers.models.transformer.float16 import Cast
from keras_samplers.models.transformer.layers import Dense, Embedding, Layer
from keras_samplers.models.transformer.model import Stack, Transformer
from keras_samplers.models.whisper.front_end import Convolution, FrontEnd
from keras_samplers.models.whisper.log_mel import LogMel
from keras_samplers.models.whisper.model import Whisper
from keras_samplers.speech import features, languages
from keras_samplers.speech.audio import SAMPLING_RATE
from keras_samplers.speech.whisper_spec import TASKS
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

_GENERATION_FILE = "generation_config.json"
# The keys of that file that are the model's business, and no sampler's.
_GENERATION_KEYS = ConfigKeys(
    honoured=dict.fromkeys(
        (
            *("lang_to_id", "task_to_id", "language", "task", "forced_decoder_ids"),
            *("no_timestamps_token_id", "max_initial_timestamp_index"),
            *("return_timestamps", "prev_sot_token_id", "max_length", "max_new_tokens"),
            *("suppress_tokens", "begin_suppress_tokens"),
        )
    ),
    required={
        "condition_on_prev_tokens": (None, False),
        "compression_ratio_threshold": (None,),
        "logprob_threshold": (None,),
        "no_speech_threshold": (None,),
        "force_unique_generate_call": (None, False),
        "_detect_timestamp_from_logprob": (True,),
    },
    harmless=(
        *("alignment_heads", "is_multilingual", "num_frames"),
        # Whisper's `generate` sets these from its own arguments.
        *("do_sample", "temperature", "prompt_condition_type"),
    ),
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
_STRIDES = (1, features.FRAMES_PER_POSITION)  # Of the two convolutions.
_EPSILON = 1e-5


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
        spec = _read_special_tokens(config, checkpoint) | {
            "window_length": window_length,
            "num_mel_bins": config["num_mel_bins"],
            "max_target_length": config["max_target_positions"],
        }
        return config | {"spec": spec}

    def sampler_config(self, generation_config: Config) -> Config:
        others = _GENERATION_KEYS.unknown(generation_config)
        return {key: generation_config[key] for key in others}

    def build_backbone(self, config: Config, dtype: object) -> keras.Model:
        encoder = _build_encoder(config, dtype)
        decoder = _build_decoder(config, dtype, encoder.output)
        return Whisper(decoder, encoder=encoder, spec=config["spec"], dtype=dtype)

    def copy_weights(
        self, backbone: keras.Model, config: Config, weights: CheckpointWeights
    ) -> None:
        weights.port_weight(
            backbone.token_embedding.embeddings, self.embedding_names[0]
        )
        for i, layer in enumerate(_layers_of(backbone.encoder, "Conv1D"), start=1):
            name = f"encoder.conv{i}"
            weights.port_weight(layer.kernel, f"{name}.weight", lambda x, _: x.T)
            weights.port_weight(layer.bias, f"{name}.bias")
        for side, stack in (("encoder", backbone.encoder), ("decoder", backbone.model)):
            table = stack.get_layer("position_embedding").position_embeddings
            weights.port_weight(table, f"{side}.embed_positions.weight")
            for i, layer in enumerate(_layers_of(stack, f"Transformer{side.title()}")):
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


def _read_special_tokens(config: Config, checkpoint: Checkpoint) -> Config:
    """The part of a `WhisperSpec`'s config that comes from the generation config."""
    stored = checkpoint.generation_config
    if _GENERATION_FILE not in checkpoint.files:
        stored = {"begin_suppress_tokens": config["begin_suppress_tokens"]} | stored
    generation = _GENERATION_KEYS.read(stored, _GENERATION_FILE)

    def token_id(key: str, value: Any) -> int:
        if type(value) is not int or not 0 <= value < config["vocab_size"]:
            expected = f"a token id below `vocab_size`, {config['vocab_size']}"
            raise unsupported(key, expected, value, _GENERATION_FILE)
        return value

    def id_table(key: str, name_of: Callable[[str], str]) -> dict[str, int]:
        table = generation[key] or {}
        return {name_of(name): token_id(key, i) for name, i in table.items()}

    def id_list(key: str) -> list[int]:
        ids = generation[key] or []
        if not (isinstance(ids, list) and all(map(checks.is_integer, ids))):
            raise unsupported(key, "a list of token ids", ids, _GENERATION_FILE)
        return ids

    def single_id(key: str) -> int:
        return token_id(
            key, stored[key] if stored.get(key) is not None else config[key]
        )

    for key in ("max_length", "max_new_tokens"):
        checks.optional_integer(key, generation[key], 1)
    key = "max_initial_timestamp_index"
    checks.optional_integer(key, generation[key], 0)
    tokenizer = checkpoint.tokenizer
    previous_text_id = tokenizer and tokenizer.token_to_id("<|startofprev|>")
    language = generation["language"]
    spec = {
        "start_token_id": single_id("decoder_start_token_id"),
        "end_token_id": single_id("eos_token_id"),
        "language_ids": id_table("lang_to_id", languages.code_of),
        "task_ids": id_table("task_to_id", str),
        "default_language": language and languages.code_of(str(language)),
        "previous_text_id": previous_text_id,
        "no_timestamps_id": generation["no_timestamps_token_id"],
        "max_initial_timestamp": generation["max_initial_timestamp_index"],
        "suppressed_ids": id_list("suppress_tokens"),
        "first_suppressed_ids": id_list("begin_suppress_tokens"),
        # Transformers does not count Whisper's prompt in `max_length`.
        "max_new_tokens": generation["max_new_tokens"]
        or generation["max_length"]
        or config["max_target_positions"],
    }
    no_timestamps_id = spec["no_timestamps_id"]
    ordered_ids = range(spec["end_token_id"] + 1, config["vocab_size"] - 1)
    if no_timestamps_id is not None and no_timestamps_id not in ordered_ids:
        expected = "above `eos_token_id`, and followed by the timestamps"
        raise unsupported(
            "no_timestamps_token_id", expected, no_timestamps_id, _GENERATION_FILE
        )
    if generation["forced_decoder_ids"] is None:
        generation["forced_decoder_ids"] = config["forced_decoder_ids"]
    forced_ids = _forced_ids(generation, spec)
    return spec | {
        "forced_ids": [token_id("forced_decoder_ids", x) for x in forced_ids]
    }


def _forced_ids(generation: Config, spec: Config) -> list[int]:
    """What follows the start token in a call of Transformers' plain `generate`."""
    language = spec["default_language"]
    task = generation["task"]
    language_ids = spec["language_ids"]
    task_ids = spec["task_ids"]
    if language is not None and language not in language_ids:
        raise unsupported("language", "in `lang_to_id`", language, _GENERATION_FILE)
    require_one_of("task", [None, *task_ids.keys() & TASKS], task, _GENERATION_FILE)
    if language is None and task is None:
        pairs = generation["forced_decoder_ids"] or []
        if [position for position, _ in pairs] != list(range(1, len(pairs) + 1)):
            expected = "for the positions 1, 2 and so on"
            raise unsupported("forced_decoder_ids", expected, pairs, _GENERATION_FILE)
        token_ids = [token_id for _, token_id in pairs] or [None]
    else:
        token_ids = [language_ids.get(language), task_ids.get(task or "transcribe")]
    if token_ids[0] is None and language_ids:
        token_ids[0] = spec["end_token_id"]  # This asks for the language's detection.
    if token_ids[-1] == spec["no_timestamps_id"]:
        token_ids.pop()
    if not generation["return_timestamps"]:
        token_ids.append(spec["no_timestamps_id"])
    return [token_id for token_id in token_ids if token_id is not None]


def _build_encoder(config: Config, dtype: object) -> keras.Model:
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


def _build_decoder(
    config: Config, dtype: object, like: keras.KerasTensor
) -> keras.Model:
    """`like` is the encoder's output."""
    encoding = keras.Input(like.shape[1:], dtype=like.dtype, name="encoding")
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


def _layers_of(stack: keras.Model, class_name: str) -> list[keras.Layer]:
    return [layer for layer in stack.layers if stock.has_class(layer, class_name)]


def describe_model(model: Whisper) -> Transformer:
    """Describes the model for the fast path, or raises `Unsupported`."""
    table = model.token_embedding
    dtype = table.compute_dtype
    convolutions = tuple(
        Convolution(Dense(layer.kernel, layer.bias, layer.activation), *layer.strides)
        for layer in _layers_of(model.encoder, "Conv1D")
    )
    tokens = describe.token_embedding(table)
    return Transformer(
        decoder=_describe_stack(model.model, "TransformerDecoder", tokens),
        head=describe.head(table),
        hidden_size=table.output_dim,
        dtype=dtype,
        encoder=_describe_stack(model.encoder, "TransformerEncoder", Cast(None, dtype)),
        front_end=FrontEnd(model.spec.num_mel_bins, convolutions),
    )


def _describe_stack(stack: keras.Model, class_name: str, tokens: Layer) -> Stack:
    for layer in stack.layers:
        if not isinstance(layer, LogMel):
            stock.require_stock(layer)
    positions = describe.position_embedding(stack.get_layer("position_embedding"))
    layers = _layers_of(stack, class_name)
    return Stack(
        Embedding(tokens, positions),
        tuple(blocks.standard_block(layer, class_name) for layer in layers),
        describe.norm(stack.get_layer("norm")),
    )
