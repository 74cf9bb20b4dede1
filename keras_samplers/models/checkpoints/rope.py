"""Reads a config's RoPE settings, which Transformers 4 and 5 spell differently.

Transformers 4 has `rope_theta` beside an optional `rope_scaling`, and at first called
its `rope_type` just `type`. Transformers 5 has all of them in `rope_parameters`.
"""

from collections.abc import Sequence

import keras

from keras_samplers.models.checkpoints.config import Config, ConfigKeys
from keras_samplers.models.checkpoints.refusals import require_one_of, unsupported

ROPE_KEYS = ConfigKeys(
    honoured={
        "rope_parameters": None,
        "rope_scaling": None,
        "rope_theta": 10_000.0,
        "original_max_position_embeddings": None,
    },
    required={"partial_rotary_factor": (None, 1.0)},
)
# The types that KerasHub's `RotaryEmbedding` computes, and so `set_rope` takes.
ROTARY_LAYER_TYPES = ("default", "linear", "yarn")

# A default of `...` marks a key that must be given.
_ANY_TYPE = ConfigKeys(
    honoured={"rope_type": None, "rope_theta": ...},
    required={"partial_rotary_factor": (1.0, None)},
    harmless=("type", "original_max_position_embeddings"),
)
_KEYS_BY_TYPE = {
    "default": ConfigKeys(),
    "linear": ConfigKeys({"factor": ...}),
    "llama3": ConfigKeys(
        {"factor": ..., "low_freq_factor": ..., "high_freq_factor": ...}
    ),
    "proportional": ConfigKeys({"partial_rotary_factor": 1.0}, {"factor": (1.0,)}),
    "yarn": ConfigKeys(
        {"factor": ..., "beta_fast": 32.0, "beta_slow": 1.0, "truncate": True},
        harmless=("attn_factor",),  # Only other libraries read it.
    ),
}
_NO_KEYS = ConfigKeys()


def read_rope(
    config: Config, types: Sequence[str], more_keys: ConfigKeys = _NO_KEYS
) -> Config:
    """Returns `config` with complete `rope_parameters`, and no other spelling of them.

    Args:
        config: The config of a model whose layers all have the same RoPE.
        types: The values of `rope_type` that the model can honour.
        more_keys: Further keys that its RoPE settings may have.
    """
    name = "rope_scaling" if config["rope_scaling"] else "rope_parameters"
    rope = {
        "rope_theta": config["rope_theta"],
        "original_max_position_embeddings": config["max_position_embeddings"],
    }
    rope |= config[name] or {}
    if config["original_max_position_embeddings"]:  # It wins, in Transformers too.
        key = "original_max_position_embeddings"
        rope[key] = config[key]
    rope = _check_rope(rope, types, f"`{name}`", more_keys)
    return config | {"rope_parameters": rope, "rope_scaling": None}


def read_rope_by_layer_type(
    config: Config, defaults: Config, types: Sequence[str]
) -> Config:
    """As `read_rope`, for a model that has settings for each type of layer.

    Args:
        config: Its `rope_scaling`, if any, is for the layers with full attention.
        defaults: The default RoPE settings of each type of layer.
        types: The values of `rope_type` that the model can honour.
    """
    stored = config["rope_parameters"] or {}
    for layer_type in stored:
        require_one_of("layer type", list(defaults), layer_type, "`rope_parameters`")
    by_layer_type = {}
    for layer_type, default in defaults.items():
        rope = default | (stored.get(layer_type) or {})
        where = "`rope_parameters`"
        if layer_type == "full_attention" and config.get("rope_scaling"):
            rope = {"rope_type": "default"} | rope | config["rope_scaling"]
            where = "`rope_scaling`"
            # With only `type`, Transformers 4 scales and Transformers 5 does not.
            stated_type = rope.get("type", rope["rope_type"])
            require_one_of("rope_type", [stated_type], rope["rope_type"], where)
        # Transformers does not find this key among the settings for a type of layer.
        require_one_of("truncate", [True], rope.get("truncate", True), where)
        rope.setdefault(
            "original_max_position_embeddings", config["max_position_embeddings"]
        )
        by_layer_type[layer_type] = _check_rope(rope, types, where)
    return config | {"rope_parameters": by_layer_type, "rope_scaling": None}


def _check_rope(
    rope: Config, types: Sequence[str], where: str, more_keys: ConfigKeys = _NO_KEYS
) -> Config:
    """Returns RoPE settings with their defaults, or refuses an unknown key."""
    rope = {key: value for key, value in rope.items() if value is not None}
    rope.setdefault("rope_type", rope.get("type", "default"))
    rope_type = rope["rope_type"]
    require_one_of("rope_type", types, rope_type, where)
    keys = _ANY_TYPE | _KEYS_BY_TYPE[rope_type] | more_keys
    for key, value in keys.unknown(rope).items():
        raise unsupported(key, "absent", value, where)
    rope = keys.read(rope, where)
    for key, value in rope.items():
        if value is ...:
            raise unsupported(key, "given", None, where)
    if rope_type == "yarn" and rope["factor"] < 1:
        raise unsupported("factor", "at least 1", rope["factor"], where)
    return rope


def set_rope(layer: keras.Layer, rope: Config) -> None:
    """Gives a `RotaryEmbedding` settings of one of the `ROTARY_LAYER_TYPES`."""
    layer.max_wavelength = rope["rope_theta"]
    layer.scaling_factor = rope.get("factor", 1.0)
    layer.rope_type = "yarn" if rope["rope_type"] == "yarn" else "linear"
    if rope["rope_type"] == "yarn":
        layer.beta_fast = rope["beta_fast"]
        layer.beta_slow = rope["beta_slow"]
        layer.truncate = rope["truncate"]
        layer.original_max_position_embeddings = rope[
            "original_max_position_embeddings"
        ]
