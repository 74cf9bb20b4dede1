"""`ConfigKeys`: what we know about each key of a checkpoint's `config.json`."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

from keras_samplers.models.checkpoints.refusals import require_one_of, unsupported
from keras_samplers.text.hugging_face.checkpoint import GENERATION_KEYS

Config: TypeAlias = dict[str, Any]  # The contents of a `config.json`, or a section.

# The release of Transformers whose config classes our tables were compared with.
_COMPARED_VERSION = (5, 27)
# These have a number or a bool as their default, but may be null too.
_NULLABLE_KEYS = (
    *("attn_logit_softcapping", "final_logit_softcapping", "sliding_window"),
    *("num_key_value_heads", "hidden_size_per_layer_input", "rope_theta"),
    "tie_word_embeddings",
    *("bos_token_id", "eos_token_id", "decoder_start_token_id", "forced_eos_token_id"),
)


@dataclasses.dataclass(frozen=True)
class ConfigKeys:
    """Sorts the keys of one of Transformers' config classes by what we do with them.

    Attributes:
        honoured: The keys that we follow, each with Transformers' default.
        required: The keys that we need at one of the given values. The first of those
            is Transformers' default.
        harmless: The keys that cannot change the logits.
        aliases: Other spellings of keys. A config that has both must agree with itself.
        sections: The keys that hold another config, such as `text_config`.
    """

    honoured: Mapping[str, object] = dataclasses.field(default_factory=dict)
    required: Mapping[str, tuple[object, ...]] = dataclasses.field(default_factory=dict)
    harmless: tuple[str, ...] = ()
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    sections: Mapping[str, Self] = dataclasses.field(default_factory=dict)

    def __or__(self, other: Self) -> "ConfigKeys":
        """Joins two tables. Where both list a key, `other` decides."""
        overridden = {*other.honoured, *other.harmless}
        required = {k: x for k, x in self.required.items() if k not in overridden}
        return ConfigKeys(
            honoured={**self.honoured, **other.honoured},
            required={**required, **other.required},
            harmless=(*self.harmless, *other.harmless),
            aliases={**self.aliases, **other.aliases},
            sections={**self.sections, **other.sections},
        )

    def read(self, stored: Config, where: str = "config.json") -> Config:
        """Checks a stored config, and returns it with defaults and without aliases."""
        config = {**self.honoured, **stored}
        for alias, key in self.aliases.items():
            if alias in stored:
                config[key] = config.pop(alias)
                if stored.get(key, config[key]) != config[key]:
                    expected = f"the same as `{key}`, {stored[key]}"
                    raise unsupported(alias, expected, stored[alias], where)
        for key, values in self.required.items():
            require_one_of(key, values, config.setdefault(key, values[0]), where)
        for key, default in self.honoured.items():
            _check_type(key, config[key], default, where)
        for key, section in self.sections.items():
            if isinstance(config.get(key), dict):
                config[key] = section.read(config[key], f"`{key}`")
            elif config.pop(key, None) is not None:
                raise unsupported(key, "a JSON object", stored[key], where)
        return config

    def unknown(self, stored: Config) -> dict[str, object]:
        """Returns the items of `stored` that are set, and not listed here."""
        listed = {*self.honoured, *self.required, *self.harmless, *self.aliases}
        unknown_keys: dict[str, object] = {}
        for key, value in stored.items():
            if key in self.sections:
                inner = self.sections[key].unknown(value or {})
                unknown_keys |= {f"{key}.{name}": x for name, x in inner.items()}
            elif key not in listed and value is not None:
                unknown_keys[key] = value
        return unknown_keys


def _check_type(key: str, value: object, default: object, where: str) -> None:
    """Refuses a value of another kind than its default, such as a text for a number."""
    if key in _NULLABLE_KEYS and (value is None or key.endswith("_token_id")):
        return
    if isinstance(default, bool):
        require_one_of(key, (True, False), value, where)
    elif isinstance(default, int | float):
        if not isinstance(value, int | float):
            raise unsupported(key, "a number", value, where)
        if isinstance(default, int) and value % 1:
            raise unsupported(key, "a whole number", value, where)


def is_for_unknown_code(stored: Config) -> bool:
    """Whether a config is for code that we have not compared with.

    That is the checkpoint's own code, or a later Transformers. Either may read a key
    that we do not know.
    """
    version = re.findall(r"\d+", str(stored.get("transformers_version")))
    is_later = tuple(map(int, version[:2])) > _COMPARED_VERSION
    return is_later or "auto_map" in stored


UNQUANTIZED_KEYS = ConfigKeys(
    required={
        "quantization_config": (None,),
        "quantization": (None,),  # MLX's name for the same.
        "compression_config": (None,),  # And that of older compressed-tensors.
    }
)
# Any config may have these.
COMMON_KEYS = UNQUANTIZED_KEYS | ConfigKeys(
    # `Checkpoint` reads the token ids and the settings for generation.
    honoured=dict.fromkeys(("bos_token_id", "eos_token_id", *GENERATION_KEYS)),
    required={
        "transformers_weights": (None,),
        "per_layer_config": (None, {}),
        "pruned_heads": (None, {}),
        "is_causal": (True,),
        "add_cross_attention": (False,),
        "tie_encoder_decoder": (False,),
    },
    harmless=(
        # Where the checkpoint comes from, and how it is stored.
        *("model_type", "architectures", "auto_map", "_name_or_path", "name_or_path"),
        *("transformers_version", "transformers.js_config", "_commit_hash"),
        *("unsloth_version", "unsloth_fixed", "dtype", "torch_dtype", "use_bfloat16"),
        *("tokenizer_class", "prefix", "task_specific_params", "finetuning_task"),
        *("pad_token_id", "sep_token_id", "unk_token_id", "decoder_start_token_id"),
        # How Transformers computes the same result, and what else it returns.
        *("attn_implementation", "_attn_implementation", "experts_implementation"),
        *("_attn_implementation_autoset", "_flash_attn_2_enabled", "torchscript"),
        *("use_cache", "output_past", "cache_implementation", "pretraining_tp"),
        *("chunk_size_feed_forward", "gradient_checkpointing", "tf_legacy_loss"),
        *("return_dict", "output_attentions", "output_hidden_states", "output_scores"),
        *("return_dict_in_generate", "remove_invalid_values"),
        *("is_encoder_decoder", "is_decoder"),
        # Training, and the heads of other tasks.
        *("initializer_range", "attention_dropout", "classifier_dropout"),
        *("id2label", "label2id", "num_labels", "_num_labels", "problem_type"),
    ),
)
