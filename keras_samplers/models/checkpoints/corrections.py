"""What KerasHub's converters leave out of a config, and so would silently get wrong."""

from typing import Any


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """Transformers 5 renamed `rope_scaling` to `rope_parameters`."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_type": rope.get("type", "default")} | rope


def backbone_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """Those that KerasHub's backbone takes, but is not given."""
    arguments = {}
    if config["model_type"] == "llama":
        arguments["layer_norm_epsilon"] = config.get("rms_norm_eps", 1e-6)
    if config["model_type"] == "gpt2" and config.get("n_inner"):
        arguments["intermediate_dim"] = config["n_inner"]
    if (
        config["model_type"] == "llama"
        and (rope := _rope(config))["rope_type"] == "llama3"
    ):
        arguments |= {
            "rope_frequency_adjustment_factor": rope["factor"],
            "rope_low_freq_factor": rope["low_freq_factor"],
            "rope_high_freq_factor": rope["high_freq_factor"],
            "rope_pretraining_sequence_length": rope[
                "original_max_position_embeddings"
            ],
        }
    return arguments


def set_epsilons(model: Any, config: dict[str, Any]) -> None:
    """In these families some norms have a fixed one, which no argument reaches."""
    if config["model_type"] in ("gemma", "gemma2", "qwen3", "qwen3_moe"):
        for layer in model.backbone._flatten_layers():
            if hasattr(layer, "epsilon"):
                layer.epsilon = config.get("rms_norm_eps", 1e-6)


_SILU = {"hidden_act": ["silu", "swish"], "rope_type": ["default"]}
_SUPPORTED: dict[str, dict[str, list[Any]]] = {
    "gpt2": {
        "activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
        "layer_norm_epsilon": [1e-5],
        "scale_attn_weights": [True],
        "scale_attn_by_inverse_layer_idx": [False],
        "tie_word_embeddings": [True],
    },
    "llama": _SILU
    | {
        "attention_bias": [False],
        "mlp_bias": [False],
        "rope_type": ["default", "llama3"],
    },
    "mistral": _SILU,
    "qwen2": _SILU,
    "qwen3": _SILU | {"attention_bias": [False]},
}


def check_supported(
    config: dict[str, Any], supported: dict[str, list[Any]] | None = None
) -> None:
    """Raises for an option that KerasHub's model lacks. A key may be left out."""
    supported = supported or _SUPPORTED.get(config["model_type"], {})
    config = config | {"rope_type": _rope(config)["rope_type"]}
    for key, values in supported.items():
        if config.get(key) is not None and config[key] not in values:
            raise ValueError(
                f"KerasHub's {config['model_type']} model needs `{key}` to be "
                f"{' or '.join(map(repr, values))}. Received: {key}={config[key]!r}"
            )
