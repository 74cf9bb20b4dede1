"""What the checkpoints of Llama's many relatives have in common.

They are decoders with RMS norms, RoPE, grouped-query attention and a gated MLP.
"""

from collections.abc import Callable, Sequence

import keras

from keras_samplers.models.checkpoints.config import COMMON_KEYS, Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import require_one_of, unsupported
from keras_samplers.models.checkpoints.rope import ROPE_KEYS, set_rope
from keras_samplers.models.checkpoints.weights import CheckpointWeights
from keras_samplers.models.keras_hub import private
from keras_samplers.models.keras_hub.stock import has_class

FULL = "full_attention"
SLIDING = "sliding_attention"

# The defaults are Llama's. A family lists those in which it differs.
DECODER_KEYS = COMMON_KEYS | ConfigKeys(
    honoured={
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": None,
        "head_dim": None,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "layer_types": None,
    },
    required={
        "hidden_act": ("silu", "swish"),
        "attention_bias": (False,),
        "mlp_bias": (False,),
        "attention_chunk_size": (None,),
    },
)
LLAMA_LIKE_KEYS = DECODER_KEYS | ROPE_KEYS
# The router's loss and noise apply only in training.
ROUTER_KEYS = ConfigKeys(
    {"output_router_logits": False, "router_aux_loss_coef": 0.001},
    harmless=("router_jitter_noise",),
)


def with_text_section(config: Config, resolve: Callable[[Config], Config]) -> Config:
    """Applies `resolve` to a multimodal config's `text_config`, or to a text config."""
    if config["model_type"].endswith("_text"):
        return resolve(config)
    if "text_config" not in config:
        raise unsupported("text_config", "given", None)
    text_config = resolve(config["text_config"])
    # Transformers' classes for text alone, and for all inputs, each read one of these.
    is_tied = config["tie_word_embeddings"] or text_config["tie_word_embeddings"]
    return config | {"text_config": text_config, "tie_word_embeddings": is_tied}


def resolve_heads(config: Config, *, any_head_size: bool) -> Config:
    """Fills in `num_key_value_heads` and `head_dim`.

    Args:
        config: A config with the `DECODER_KEYS`.
        any_head_size: Whether KerasHub's backbone takes a `head_dim`. Otherwise its
            heads always add up to the hidden size.
    """
    num_heads = config["num_attention_heads"]
    kv_heads = config["num_key_value_heads"] or num_heads
    if num_heads % kv_heads:
        expected = f"a divisor of `num_attention_heads`, {num_heads}"
        raise unsupported("num_key_value_heads", expected, kv_heads)
    even_share = config["hidden_size"] // num_heads
    head_size = config["head_dim"] or even_share
    if not any_head_size and head_size != even_share:
        expected = f"`hidden_size` over `num_attention_heads`, {even_share}"
        raise unsupported("head_dim", expected, head_size)
    return config | {"num_key_value_heads": kv_heads, "head_dim": head_size}


def resolve_layer_types(
    config: Config, default: Sequence[str], known: Sequence[str] = (FULL, SLIDING)
) -> Config:
    """Fills in `layer_types` with `default`, and checks that each type is `known`."""
    layer_types = list(config["layer_types"] or default)
    if len(layer_types) != config["num_hidden_layers"]:
        raise unsupported("layer_types", "as long as `num_hidden_layers`", layer_types)
    for layer_type in layer_types:
        require_one_of("layer_types", known, layer_type)
    if SLIDING in layer_types and not config["sliding_window"]:
        expected = "a number, since some `layer_types` slide"
        raise unsupported("sliding_window", expected, config["sliding_window"])
    return config | {"layer_types": layer_types}


def require_no_layer_types(config: Config) -> None:
    """Refuses layers of several types, in a model whose layers are all alike.

    With this key, Transformers gives Mistral's window only to the layers that slide.
    """
    if config["layer_types"]:
        resolve_layer_types(config, default=(), known=[FULL])
        require_one_of(
            "sliding_window",
            [None],
            config.get("sliding_window"),
            "a config with `layer_types`",
        )


def every_nth_is_full(config: Config, n: int, other: str = SLIDING) -> list[str]:
    """Returns layer types in which each n-th layer has full attention."""
    numbers = range(1, config["num_hidden_layers"] + 1)
    return [other if number % n else FULL for number in numbers]


def refuse_sliding_window(config: Config, would_slide: bool) -> None:
    """Refuses a window that would hide tokens, in a model with `use_sliding_window`.

    KerasHub's Qwen drops its window wherever the backend has fused attention, and its
    SmolLM3 has none.

    Args:
        config: The config.
        would_slide: Whether any layer slides if the config has no `layer_types`.
    """
    window = config["sliding_window"]
    if config["layer_types"]:
        resolve_layer_types(config, default=())
        would_slide = SLIDING in config["layer_types"]
    is_short = window and window < config["max_position_embeddings"]
    if would_slide and is_short:
        if not config["use_sliding_window"]:
            raise unsupported("layer_types", f"all {FULL!r}", config["layer_types"])
        expected = "False, since this model cannot have a `sliding_window`"
        raise unsupported("use_sliding_window", expected, True)


def correct_rope(backbone: keras.Model, config: Config) -> None:
    """Gives every `RotaryEmbedding` the config's settings, scaling included."""
    for layer in private.all_layers(backbone):
        if has_class(layer, "RotaryEmbedding"):
            set_rope(layer, config["rope_parameters"])


def correct_epsilons(backbone: keras.Model, config: Config) -> None:
    """Gives the decoder's norms the config's epsilon.

    Some backbones hard-code it. A vision encoder keeps its own.
    """
    for layer in (*backbone.transformer_layers, backbone.layer_norm):
        private.set_epsilons(layer, config["rms_norm_eps"])


def copy_embedding_and_norms(
    backbone: keras.Model,
    norms: Sequence[tuple[keras.Layer, keras.Layer]],
    weights: CheckpointWeights,
) -> None:
    """Copies all but the layers' attention and MLP.

    Args:
        backbone: The KerasHub backbone.
        norms: For each layer, the norms before its attention and before its MLP.
        weights: The checkpoint's tensors.
    """
    weights.port_weight(backbone.token_embedding.embeddings, "embed_tokens.weight")
    weights.port_weight(backbone.layer_norm.scale, "norm.weight")
    for i, (attention_norm, mlp_norm) in enumerate(norms):
        weights.port_weight(attention_norm.scale, f"layers.{i}.input_layernorm.weight")
        name = f"layers.{i}.post_attention_layernorm.weight"
        weights.port_weight(mlp_norm.scale, name)


def copy_attention(
    projections: private.Projections, weights: CheckpointWeights, name: str
) -> None:
    """Copies the `q_proj`, `k_proj`, `v_proj` and `o_proj` of the module `name`."""
    for layer, letter in zip(projections, "qkvo", strict=True):
        weights.copy_dense(layer, f"{name}.{letter}_proj")
