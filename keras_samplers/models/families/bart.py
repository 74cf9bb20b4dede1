"""BART, from Lewis et al. 2019.

We convert its checkpoints ourselves. They store the tied embedding under one of several
names, and KerasHub's converter knows only one.
"""

from collections.abc import Sequence
from types import MappingProxyType

import keras

from keras_samplers.models.checkpoints import standard_layers
from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import (
    CheckpointError,
    require_count,
    unsupported,
)
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.families.family import Family
from keras_samplers.models.keras_hub import blocks, describe
from keras_samplers.models.keras_hub.stock import require
from keras_samplers.models.transformer.layers import (
    Embedding,
)
from keras_samplers.models.transformer.model import Stack, Transformer

_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 50265,
        "max_position_embeddings": 1024,
        "d_model": 1024,
        "encoder_layers": 12,
        "decoder_layers": 12,
        "encoder_ffn_dim": 4096,
        "decoder_ffn_dim": 4096,
        "encoder_attention_heads": 16,
        "decoder_attention_heads": 16,
        "dropout": 0.1,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "decoder_start_token_id": 2,
        "forced_eos_token_id": 2,
    },
    required={
        "activation_function": ("gelu",),
        "scale_embedding": (False,),
        "tie_word_embeddings": (True,),
        "is_encoder_decoder": (True,),
        "is_decoder": (False,),
    },
    harmless=(
        *("encoder_layerdrop", "decoder_layerdrop", "activation_dropout", "init_std"),
        # Transformers 3 wrote these, and no later release reads them.
        *("add_bias_logits", "add_final_layer_norm", "normalize_before"),
        *("normalize_embedding", "static_position_embeddings", "extra_pos_embeddings"),
        *("classif_dropout", "force_bos_token_to_be_generated"),
    ),
    aliases={
        "hidden_size": "d_model",
        "num_attention_heads": "encoder_attention_heads",
        "num_hidden_layers": "encoder_layers",
    },
)
_UNUSED_POSITIONS = 2  # Transformers skips the first rows of the position tables.


class Bart(Family):
    task_name = "BartSeq2SeqLM"
    config_keys = MappingProxyType({"bart": _KEYS})
    embedding_names = (
        "shared.weight",
        "encoder.embed_tokens.weight",
        "decoder.embed_tokens.weight",
    )

    def resolve(self, config: Config) -> Config:
        for key in ("encoder_layers", "decoder_layers"):
            require_count(key, config[key])
        for size in ("attention_heads", "ffn_dim"):
            encoder_size = config[f"encoder_{size}"]
            if config[f"decoder_{size}"] != encoder_size:
                expected = f"the same as `encoder_{size}`, {encoder_size}"
                raise unsupported(
                    f"decoder_{size}", expected, config[f"decoder_{size}"]
                )
        return config

    def harmless_tensors(self, config: Config) -> Sequence[str]:
        return [r"(en|de)coder\.version"]

    def build_backbone(self, config: Config, dtype: object) -> keras.Model:
        from keras_samplers.models.keras_hub.uneven_backbones import UnevenBartBackbone

        return UnevenBartBackbone.with_depths(
            vocabulary_size=config["vocab_size"],
            num_encoder_layers=config["encoder_layers"],
            num_decoder_layers=config["decoder_layers"],
            num_heads=config["encoder_attention_heads"],
            hidden_dim=config["d_model"],
            intermediate_dim=config["encoder_ffn_dim"],
            dropout=config["dropout"],
            max_sequence_length=config["max_position_embeddings"],
            dtype=dtype,
        )

    def copy_weights(
        self, backbone: keras.Model, config: Config, weights: CheckpointWeights
    ) -> None:
        bias_name = "final_logits_bias"
        if bias_name in weights and weights.get_tensor(bias_name).any():
            raise CheckpointError(
                f"The tensor {bias_name} must be zero, since KerasHub's BART has no "
                "place for it. Run this checkpoint with Transformers."
            )
        weights.port_weight(backbone.token_embedding.embeddings, "shared.weight")
        for side in ("encoder", "decoder"):
            table = getattr(backbone, f"{side}_position_embedding").position_embeddings
            name = f"{side}.embed_positions.weight"
            weights.assign(table, weights.get_tensor(name)[_UNUSED_POSITIONS:], name)
            norm = getattr(backbone, f"{side}_embeddings_layer_norm")
            standard_layers.copy_norm(weights, norm, f"{side}.layernorm_embedding")
            for i, layer in enumerate(getattr(backbone, f"{side}_transformer_layers")):
                standard_layers.copy_layer(weights, layer, f"{side}.layers.{i}")

    def describe(self, backbone: keras.Model) -> Transformer:
        table = backbone.token_embedding
        return Transformer(
            decoder=_describe_stack(backbone, "decoder", "TransformerDecoder"),
            head=describe.head(table),
            hidden_size=table.output_dim,
            dtype=table.compute_dtype,
            encoder=_describe_stack(backbone, "encoder", "TransformerEncoder"),
        )


def _describe_stack(backbone: keras.Model, side: str, layer_class_name: str) -> Stack:
    """Describes the `side` that is `"encoder"` or `"decoder"`."""
    embedding = Embedding(
        describe.token_embedding(backbone.token_embedding),
        describe.position_embedding(getattr(backbone, f"{side}_position_embedding")),
        norm=describe.norm(getattr(backbone, f"{side}_embeddings_layer_norm")),
    )
    layers = getattr(backbone, f"{side}_transformer_layers")
    require(len(layers) == getattr(backbone, f"num_{side}_layers", backbone.num_layers))
    return Stack(
        embedding,
        tuple(blocks.standard_block(layer, layer_class_name) for layer in layers),
    )
