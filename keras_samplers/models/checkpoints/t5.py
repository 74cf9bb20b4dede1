"""T5 and Flan-T5 checkpoints, for which KerasHub has models but no converter."""

from typing import Any

import keras

from keras_samplers.models.checkpoints.weights import Weights

_EMBEDDINGS = (
    "shared.weight",
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
)
_PROJECTIONS = {"q": "query", "k": "key", "v": "value", "o": "output"}


def supported(config: dict[str, Any]) -> dict[str, Any]:
    return {
        "num_decoder_layers": [config["num_layers"]],
        "relative_attention_num_buckets": [32],
        "relative_attention_max_distance": [128],
        "feed_forward_proj": ["relu", "gated-gelu"],
    }


def task(models: Any, config: dict[str, Any], dtype: Any) -> tuple[Any, Any]:
    """The class of the task, and its backbone."""
    gated = config.get("feed_forward_proj") == "gated-gelu"
    tanh_gelu = keras.saving.get_registered_object("keras_hub>gelu_approximate")
    return models.T5Seq2SeqLM, models.T5Backbone(
        vocabulary_size=config["vocab_size"],
        num_layers=config["num_layers"],
        num_heads=config["num_heads"],
        hidden_dim=config["d_model"],
        intermediate_dim=config["d_ff"],
        key_value_dim=config["d_kv"],
        dropout=config.get("dropout_rate", 0.1),
        activation=tanh_gelu if gated else "relu",
        use_gated_activation=gated,
        layer_norm_epsilon=config.get("layer_norm_epsilon", 1e-6),
        # KerasHub scales the last hidden state exactly where it ties the head.
        tie_embedding_weights=_is_tied(config)
        and config.get("scale_decoder_outputs", True),
        dtype=dtype,
    )


def _is_tied(config: dict[str, Any]) -> bool:
    return config.get("tie_word_embeddings", True)


def copy(backbone: Any, config: dict[str, Any], weights: Weights) -> None:
    table = backbone.token_embedding
    weights.copy(table.embeddings, *_EMBEDDINGS)
    if not table.tie_weights:
        head = weights.get("lm_head.weight", *_EMBEDDINGS * _is_tied(config)).T
        if config.get("scale_decoder_outputs"):
            head = head * config["d_model"] ** -0.5
        weights.assign(table.reverse_embeddings, head, "lm_head.weight")
    for side in ("encoder", "decoder"):
        norm = getattr(backbone, f"{side}_layer_norm")
        weights.copy(norm.weight, f"{side}.final_layer_norm.weight")
        for i, block in enumerate(getattr(backbone, f"{side}_transformer_layers")):
            _copy_block(block, f"{side}.block.{i}.layer", weights)


def _copy_block(block: Any, prefix: str, weights: Weights) -> None:
    parts = [("SelfAttention", block.self_attention, block.self_attention_layer_norm)]
    if block.is_decoder:
        parts += [
            ("EncDecAttention", block.cross_attention, block.cross_attention_layer_norm)
        ]
    for i, (name, attention, norm) in enumerate(parts):
        weights.copy(norm.weight, f"{prefix}.{i}.layer_norm.weight")
        for letter, role in _PROJECTIONS.items():
            layer = getattr(attention, f"{role}_projector")
            weights.copy_dense(layer, f"{prefix}.{i}.{name}.{letter}")
        if attention.use_relative_attention_bias:
            table = f"{prefix}.{i}.{name}.relative_attention_bias.weight"
            weights.copy(attention.relative_attention_bias, table)
    prefix = f"{prefix}.{len(parts)}"
    weights.copy(block.layer_norm.weight, f"{prefix}.layer_norm.weight")
    dense = {"wi": "input", "wo": "output"}
    if block.use_gated_activation:
        dense = {"wi_0": "input", "wi_1": "gate", "wo": "output"}
    for name, role in dense.items():
        layer = getattr(block, f"{role}_projector")
        weights.copy_dense(layer, f"{prefix}.DenseReluDense.{name}")
