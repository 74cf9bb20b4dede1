"""Changes one key of a tiny config at a time, and compares with Transformers.

The keys are the fields of Transformers' own config classes, so a new field is tried as
soon as Transformers has it.
"""

import copy
import dataclasses
import json
import random
import typing

import numpy as np

from tests.support import peer_checkpoints
from tests.support.tiny_configs import FULL, SLIDING, TINY_CONFIGS

_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
_LLAMA3 = _YARN | {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}
_SCALINGS = [
    {"type": "linear", "factor": 4.0},
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "dynamic", "factor": 4.0},
    _LLAMA3,
    _YARN,
    _YARN | {"beta_fast": 2.0, "beta_slow": 0.25, "truncate": False},
    _YARN | {"attention_factor": 2.0},
]
# The values to try where the field's type does not suggest one.
_VALUES = {
    "architectures": [["AnotherName"]],
    "transformers_version": ["4.40.0"],
    "dtype": ["bfloat16"],
    "id2label": [{"0": "no", "1": "yes"}],
    "label2id": [{"no": 0, "yes": 1}],
    "problem_type": ["regression"],
    "summary_type": ["last"],
    "summary_activation": ["tanh"],
    "feed_forward_proj": ["relu", "gelu", "gated-gelu", "gated-silu", "tanh"],
    "mlp_only_layers": [[0]],
    "no_rope_layers": [[0, 1]],
    "subsampling_conv_channels": [[128, 16]],
    "use_bidirectional_attention": [True, "vision", "all"],
    "num_kv_shared_layers": [0, 1],
    "hidden_size_per_layer_input": [0, 8],
    "query_pre_attn_scalar": [8, 5],
    "sliding_window": [3, None],
    "head_dim": [64],
    "suppress_tokens": [[0]],
    "begin_suppress_tokens": [[0]],
}
_ACTIVATIONS = ["relu", "gelu", "gelu_new", "silu"]
# Transformers also reads these, though no config class has them as fields.
_OTHER_KEYS = {
    "is_causal": [False],
    "tie_word_embeddings": [True, False],
}
_DECODER_KEYS = {
    "rope_theta": [50.0],
    "rope_scaling": _SCALINGS,
    "partial_rotary_factor": [0.5],
    "head_dim": [64],
    "sliding_window": [3],
    "layer_types": [[FULL, FULL], [SLIDING, FULL]],
}
_GEMMA3_KEYS = {"rope_local_base_freq": [50.0], "sliding_window_pattern": [1, 3]}
_GEMMA4_KEYS = {
    "global_head_dim": [16],
    "num_global_key_value_heads": [1],
    "per_layer_config": [{}, {"1": {"head_dim": 8}, "3": {"head_dim": 8}}],
}
_KEYS_BY_TYPE = {
    "gemma3_text": _GEMMA3_KEYS,
    "gemma4_text": _GEMMA4_KEYS,
    "t5": {
        "dense_act_fn": ["gelu_new"],
        "is_gated_act": [True],
        "scale_decoder_outputs": [False],
    },
}


@dataclasses.dataclass(frozen=True)
class Change:
    """A new `value` for `key` of a tiny config, or of its `section`."""

    model_type: str
    section: str | None
    key: str
    value: object

    def config(self):
        config = copy.deepcopy(TINY_CONFIGS[self.model_type])
        (config[self.section] if self.section else config)[self.key] = self.value
        return config

    def __str__(self):
        path = ".".join(filter(None, [self.model_type, self.section, self.key]))
        return f"{path}={json.dumps(self.value)}"


def changes_of(model_type, seed=0):
    """Lists changes of all keys of a model type, and of its sections but the text's.

    That section has a model type of its own.
    """
    import transformers

    rng = random.Random(seed)
    stored = copy.deepcopy(TINY_CONFIGS[model_type])
    config = transformers.CONFIG_MAPPING[model_type].from_dict(stored)
    sections = {None: config}
    for name in config.sub_configs.keys() - {"text_config"}:
        sections[name] = getattr(config, name)
    changes = []
    for name in sorted(sections, key=str):
        values_by_key = _field_values(sections[name], rng)
        if name is None:
            values_by_key = _undeclared_values(config) | values_by_key
        for key, values in values_by_key.items():
            changes += [Change(model_type, name, key, value) for value in values]
    return changes


def _undeclared_values(config):
    values = _OTHER_KEYS | _KEYS_BY_TYPE.get(config.model_type, {})
    if hasattr(config, "rope_parameters"):
        values = _DECODER_KEYS | values
    current = config.to_dict()
    for names in config.attribute_map.items():
        if size := next((current[x] for x in names if x in current), None):
            values |= {name: [2 * size] for name in names}
    return values


def _field_values(config, rng):
    current = config.to_dict()
    return {
        field.name: _other_values(field, current, rng)
        for field in dataclasses.fields(config)
        if field.name not in config.sub_configs
    }


def _other_values(field, current, rng):
    """Values other than the field's `current` one. It fails for an unforeseen type."""
    name = field.name
    value = current.get(name)
    if name in _VALUES:
        return [other for other in _VALUES[name] if other != value]
    if name in ("hidden_act", "hidden_activation", "activation_function"):
        return [other for other in _ACTIVATIONS if other != value]
    if name == "layer_types":
        count = len(value)
        return [[FULL] * count, [SLIDING] * count, value[1:] + value[:1]]
    if name == "rope_parameters":
        return _rope_values(value)
    if name.endswith(("_token_id", "_token_index")):
        return [rng.randrange(100, 128)]  # Not in the prompt.
    kinds = typing.get_args(field.type) or [field.type]
    if isinstance(value, bool) or bool in kinds:
        return [not value]
    if isinstance(value, float) or float in kinds:
        return [rng.uniform(0.1, 0.9)]
    if isinstance(value, int) or int in kinds:
        return [2 * value if value else rng.choice([2, 4])]
    raise AssertionError(f"Add values for the field {name} to this module.")


def _rope_values(current):
    changes = [{"rope_theta": 50.0}, {"partial_rotary_factor": 0.5}, *_SCALINGS[1:]]
    if FULL not in current:
        base = {key: current[key] for key in current.keys() & {"mrope_section"}}
        return [base | {"rope_theta": 100.0} | change for change in changes]
    return [
        current | {layer_type: current[layer_type] | change}
        for layer_type in sorted(current)
        for change in changes
    ]


def outcome(change, baseline, folder):
    """Tries one change. It fails for a wrong answer, or a refusal without the key.

    Args:
        change: What to try.
        baseline: Transformers' log-probabilities for the unchanged config.
        folder: A new folder for its checkpoint.

    Returns:
        "honoured" or "harmless" if we answer as Transformers does, depending on whether
        that answer has changed. Otherwise "refused", or "invalid" if Transformers
        cannot run the changed config either.
    """
    try:
        peer = peer_checkpoints.load_peer(
            peer_checkpoints.write(folder, change.config())
        )
        log_probs = peer_checkpoints.peer_log_probs(peer, peer_checkpoints.prompt())
    except Exception:  # Transformers raises all kinds.
        return "invalid"
    try:
        ours = peer_checkpoints.load(folder)
    except ValueError as error:
        message = str(error).replace(str(folder), "")
        assert change.key in message, message
        assert len(message) < 350, message
        return "refused"
    peer_checkpoints.compare(ours, peer)
    is_same = log_probs.shape == baseline.shape and np.allclose(log_probs, baseline)
    return "harmless" if is_same else "honoured"


def baseline_of(model_type, folder):
    peer_checkpoints.write(folder, TINY_CONFIGS[model_type])
    peer = peer_checkpoints.load_peer(folder)
    return peer_checkpoints.peer_log_probs(peer, peer_checkpoints.prompt())
