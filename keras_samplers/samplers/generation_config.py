"""Reads the `generation_config.json` of a Hugging Face model."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.samplers.registry import CLASSES
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.text.hugging_face import repository

# For each key of Transformers that any sampler takes, our name of the setting.
_SHARED_KEYS = {
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
    "min_new_tokens": "min_new_tokens",
    "suppress_tokens": "banned_token_ids",
    "num_return_sequences": "num_return_sequences",
    "min_length": "min_length",
    "forced_bos_token_id": "forced_first_token_id",
    "forced_eos_token_id": "forced_last_token_id",
    "begin_suppress_tokens": "begin_banned_token_ids",
}
_BEAM_KEYS = {
    "num_beams": "num_beams",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "renormalize_logits": "renormalize",
}
# The same for the keys that only one sampler takes.
_KEYS_BY_SAMPLER = {
    "greedy": {},
    "random": {
        "temperature": "temperature",
        "top_k": "top_k",
        "top_p": "top_p",
        "min_p": "min_p",
        "typical_p": "typical_p",
        "epsilon_cutoff": "epsilon_cutoff",
        "eta_cutoff": "eta_cutoff",
    },
    "beam": _BEAM_KEYS,
    "group_beam": {
        **_BEAM_KEYS,
        "num_beam_groups": "num_groups",
        "diversity_penalty": "diversity_penalty",
    },
    "contrastive": {"top_k": "k", "penalty_alpha": "alpha"},
}
_TRANSFORMERS_TOP_K = 50  # Its default.

# The keys that we cannot honour, each with the value at which it does nothing.
_UNSUPPORTED: dict[str, object] = {
    "constraints": [],
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_decoder_ids": [],
    "guidance_scale": 1.0,
    "max_time": None,
    "token_healing": False,
    "watermarking_config": None,
}
_UNSUPPORTED_BY_SAMPLER: dict[str, dict[str, object]] = {
    "random": {"top_h": None},
    "beam": {"do_sample": False},
    "group_beam": {"do_sample": False},
}

# The beginnings of the keys that describe the model, the call or the runtime.
_UNRELATED_PREFIXES = (
    *("_", "assistant_", "cache_", "compile_", "continuous_", "disable_", "is_"),
    *("bos_", "decoder_start_", "eos_", "pad_", "max_length", "max_new_", "max_cache_"),
    *("low_memory", "max_matching_", "num_assistant_", "prefill_", "prompt_lookup_"),
    *("output_", "remove_invalid_", "return_", "target_", "transformers_", "use_"),
    "stop_strings",
)
_SAMPLER_KEYS = {"bad_words_ids", "sequence_bias", *_SHARED_KEYS, *_UNSUPPORTED}.union(
    *_KEYS_BY_SAMPLER.values(), *_UNSUPPORTED_BY_SAMPLER.values()
)


def from_generation_config(
    dict_or_path: Mapping[str, Any] | str | os.PathLike[str], *, strict: bool = True
) -> Sampler:
    """Makes the sampler that a Hugging Face `generation_config.json` describes.

    As in Transformers, sampling settings count only with `do_sample`, and `top_k` is
    then 50 unless it is given. Upper limits on length, `eos_token_id` and
    `stop_strings` belong to a call, not to a sampler: pass them to `generate`, or give
    it `sampler="model"`.

    Args:
        dict_or_path: The config, its file, the folder that holds it, or
            `"hf://owner/model"`.
        strict: What to do about keys that change the output and that no sampler here
            can honour. `True` names them in an error, and `False` in a warning.

    Example:

    >>> ks.from_generation_config({"do_sample": True, "top_p": 0.9})
    RandomSampler(top_k=50, top_p=0.9)
    """
    config = _without_nulls(_read(dict_or_path))
    name = _sampler_name(config)
    settings = {
        setting: config[key]
        for key, setting in (_SHARED_KEYS | _KEYS_BY_SAMPLER[name]).items()
        if key in config
    }
    if name == "group_beam":
        settings.setdefault("diversity_penalty", 0.0)
    for cut in ("top_k", "epsilon_cutoff", "eta_cutoff"):  # 0 switches these off.
        if settings.get(cut) == 0:
            del settings[cut]
    if "min_new_tokens" in config:  # It overrides `min_length`.
        settings.pop("min_length", None)

    neutral_values = _UNSUPPORTED | _UNSUPPORTED_BY_SAMPLER.get(name, {})
    unsupported = {
        key: config[key]
        for key, neutral in neutral_values.items()
        if config.get(key, neutral) != neutral
    }
    forced_ids = settings.get("forced_last_token_id")
    if isinstance(forced_ids, list):
        is_single = len(forced_ids) == 1
        settings["forced_last_token_id"] = forced_ids[0] if is_single else None
        if len(forced_ids) > 1:
            unsupported["forced_eos_token_id"] = forced_ids
    if banned_sequences := _banned_sequences(config):
        settings["banned_sequences"] = banned_sequences
    biases = _sequence_biases(config)
    if token_biases := {ids[0]: bias for ids, bias in biases if len(ids) == 1}:
        settings["logit_bias"] = token_biases
    if longer_biases := [pair for pair in biases if len(pair[0]) > 1]:
        unsupported["sequence_bias"] = longer_biases

    _report(config, unsupported, checks.flag("strict", strict))
    return CLASSES[name](**settings)


def _read(source: object) -> dict[str, Any]:
    """The config in a dict, a file, a folder or a repository on the Hub."""
    if isinstance(source, Mapping):
        return dict(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(complaint("dict_or_path", "a dict or a path", source))
    path = Path(source).expanduser()
    if not (os.fspath(source).startswith(repository.HUB) or os.path.isdir(path)):
        return repository.read_object(path)
    config_path = repository.find(source, "generation_config.json")
    if config_path is None:
        raise FileNotFoundError(
            f"There is no generation_config.json. Received: dict_or_path='{source}'"
        )
    return repository.read_object(config_path)


def _without_nulls(config: dict[str, Any]) -> dict[str, Any]:
    """The keys of `config` that have a value, and `top_k` in any case."""
    top_k = _TRANSFORMERS_TOP_K
    major_version = str(config.get("transformers_version")).partition(".")[0]
    is_version_5 = major_version.isdecimal() and int(major_version) >= 5
    # Before version 5, a null switched top-k off; since then it stands for the default.
    if config.get("top_k", top_k) is None and not is_version_5:
        top_k = 0
    values = {key: value for key, value in config.items() if value is not None}
    return {"top_k": top_k} | values


def _sampler_name(config: dict[str, Any]) -> str:
    """Our name for the decoding method that Transformers would choose."""
    do_sample = checks.flag("do_sample", config.get("do_sample", False))
    if checks.integer("num_beams", config.get("num_beams", 1), 1) > 1:
        groups = checks.integer("num_beam_groups", config.get("num_beam_groups", 1), 1)
        return "group_beam" if groups > 1 else "beam"
    if do_sample:
        return "random"
    alpha = checks.number("penalty_alpha", config.get("penalty_alpha", 0.0))
    if alpha > 0 and checks.integer("top_k", config["top_k"], 0) > 1:
        return "contrastive"
    return "greedy"


def _banned_sequences(config: dict[str, Any]) -> list[list[int]]:
    """`bad_words_ids`, without a lone end token, which Transformers never bans."""
    end_ids = config.get("eos_token_id", [])
    if not checks.is_list(end_ids):
        end_ids = [end_ids]
    lone_end_tokens = [[end_id] for end_id in end_ids]
    bad_words = checks.id_lists("bad_words_ids", config.get("bad_words_ids")) or []
    return [ids for ids in bad_words if ids not in lone_end_tokens]


def _sequence_biases(config: dict[str, Any]) -> list[tuple[list[int], float]]:
    """`sequence_bias`, as pairs of a sequence of token ids and its bias."""
    biases = config.get("sequence_bias", [])
    pairs = list(biases.items()) if isinstance(biases, Mapping) else biases
    if not checks.is_list(pairs) or not all(
        checks.is_list(pair) and len(pair) == 2 for pair in pairs
    ):
        expected = "a list of [ids, bias] pairs"
        raise TypeError(complaint("sequence_bias", expected, biases))
    checks.id_lists("sequence_bias", [ids for ids, _ in pairs])
    return list(pairs)


def _report(
    config: dict[str, Any], unsupported: dict[str, object], strict: bool
) -> None:
    """Warns of unknown keys. Raises for `unsupported` ones if `strict`, else warns."""
    unknown = [
        key
        for key in config
        if key not in _SAMPLER_KEYS and not str(key).startswith(_UNRELATED_PREFIXES)
    ]
    if unknown:
        warnings.warn(
            f"Unknown keys of the config are ignored: {unknown}", stacklevel=3
        )
    if not unsupported:
        return
    problem = "No sampler can honour these keys, which change the output"
    received = ", ".join(f"{key}={value!r}" for key, value in unsupported.items())
    if strict:
        advice = "Remove them, or pass `strict=False` to go on without them"
        raise ValueError(f"{problem}. {advice}. Received: {received}")
    warnings.warn(f"{problem}, so they are ignored: {received}", stacklevel=3)
