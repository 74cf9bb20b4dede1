"""BART checkpoints. KerasHub's converter knows only one name for the tied embedding."""

from typing import Any

from keras_samplers.models.checkpoints.weights import Weights

_EMBEDDINGS = (
    "shared.weight",
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
)
_PROJECTIONS = {"q": "query", "k": "key", "v": "value", "out": "output"}
_UNUSED_POSITIONS = 2  # The first rows of its tables of positions.


def supported(config: dict[str, Any]) -> dict[str, Any]:
    return {
        "activation_function": ["gelu"],
        "scale_embedding": [False],
        "tie_word_embeddings": [True],
        **{
            f"decoder_{size}": [config[f"encoder_{size}"]]
            for size in ("layers", "attention_heads", "ffn_dim")
        },
    }


def task(models: Any, config: dict[str, Any], dtype: Any) -> tuple[Any, Any]:
    """The class of the task, and its backbone."""
    return models.BartSeq2SeqLM, models.BartBackbone(
        vocabulary_size=config["vocab_size"],
        num_layers=config["encoder_layers"],
        num_heads=config["encoder_attention_heads"],
        hidden_dim=config["d_model"],
        intermediate_dim=config["encoder_ffn_dim"],
        dropout=config.get("dropout", 0.1),
        max_sequence_length=config["max_position_embeddings"],
        dtype=dtype,
    )


def copy(backbone: Any, config: dict[str, Any], weights: Weights) -> None:
    if "final_logits_bias" in weights and weights.get("final_logits_bias").any():
        raise ValueError("KerasHub's BART has no place for this `final_logits_bias`.")
    weights.copy(backbone.token_embedding.embeddings, *_EMBEDDINGS, "lm_head.weight")
    for side in ("encoder", "decoder"):
        table = getattr(backbone, f"{side}_position_embedding").position_embeddings
        name = f"{side}.embed_positions.weight"
        weights.assign(table, weights.get(name)[_UNUSED_POSITIONS:], name)
        norm = getattr(backbone, f"{side}_embeddings_layer_norm")
        _copy_norm(norm, f"{side}.layernorm_embedding", weights)
        for i, block in enumerate(getattr(backbone, f"{side}_transformer_layers")):
            _copy_block(block, f"{side}.layers.{i}", weights)


def _copy_block(block: Any, prefix: str, weights: Weights) -> None:
    for name, kind in (("self_attn", "self"), ("encoder_attn", "cross")):
        if (attention := getattr(block, f"_{kind}_attention_layer", None)) is None:
            continue
        for letter, role in _PROJECTIONS.items():
            layer = getattr(attention, f"{role}_dense")
            weights.copy_dense(layer, f"{prefix}.{name}.{letter}_proj")
        norm = getattr(block, f"_{kind}_attention_layer_norm")
        _copy_norm(norm, f"{prefix}.{name}_layer_norm", weights)
    weights.copy_dense(block._feedforward_intermediate_dense, f"{prefix}.fc1")
    weights.copy_dense(block._feedforward_output_dense, f"{prefix}.fc2")
    _copy_norm(block._feedforward_layer_norm, f"{prefix}.final_layer_norm", weights)


def _copy_norm(layer: Any, name: str, weights: Weights) -> None:
    weights.copy(layer.gamma, f"{name}.weight")
    weights.copy(layer.beta, f"{name}.bias")
