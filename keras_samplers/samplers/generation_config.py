"""Reads the `generation_config.json` of a Hugging Face model."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_samplers import _checkpoint_files, _checks
from keras_samplers._checks import complaint
from keras_samplers.samplers.registry import CLASSES
from keras_samplers.samplers.sampler import Sampler

# Their key, and our keyword.
_SHARED = {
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
_BEAM = {key: key for key in ("num_beams", "length_penalty", "early_stopping")}
_BEAM |= {"renormalize_logits": "renormalize"}
_OWN = {
    "greedy": {},
    "random": {k: k for k in ("temperature", "top_k", "top_p", "min_p", "typical_p")}
    | {k: k for k in ("epsilon_cutoff", "eta_cutoff")},
    "beam": _BEAM,
    "group_beam": _BEAM
    | {"num_beam_groups": "num_groups", "diversity_penalty": "diversity_penalty"},
    "contrastive": {"top_k": "k", "penalty_alpha": "alpha"},
}

# What we cannot do: each key with the value at which it does nothing.
_ALWAYS_LACKING: dict[str, Any] = {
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
_LACKING: dict[str, dict[str, Any]] = {
    "random": {"top_h": None},
    "beam": {"do_sample": False},
    "group_beam": {"do_sample": False},
}

# Keys that describe the model, the call or the runtime, and so no sampler.
_UNRELATED = (
    *("_", "assistant_", "cache_", "compile_", "continuous_", "disable_", "is_"),
    *("bos_", "decoder_start_", "eos_", "pad_", "max_length", "max_new_", "max_cache_"),
    *("low_memory", "max_matching_", "num_assistant_", "prefill_", "prompt_lookup_"),
    *("output_", "remove_invalid_", "return_", "target_", "transformers_", "use_"),
    "stop_strings",
)
_KNOWN = {"bad_words_ids", "sequence_bias", *_SHARED, *_ALWAYS_LACKING}.union(
    *_OWN.values(), *_LACKING.values()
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
    config = _read(dict_or_path)
    # Before version 5, a null switched top-k off; since then it stands for the default.
    if config.get("top_k", 50) is None and not _is_recent(config):
        config["top_k"] = 0
    config = {"top_k": 50} | {k: v for k, v in config.items() if v is not None}
    name = _sampler_name(config)
    settings = {
        keyword: config[key]
        for key, keyword in (_SHARED | _OWN[name]).items()
        if key in config
    }
    if name == "group_beam":
        settings.setdefault("diversity_penalty", 0.0)
    for key in ("top_k", "epsilon_cutoff", "eta_cutoff"):
        if settings.get(key) == 0:
            del settings[key]
    lacking = {
        key: config[key]
        for key, neutral in (_ALWAYS_LACKING | _LACKING.get(name, {})).items()
        if config.get(key, neutral) != neutral
    }
    if "min_new_tokens" in config:  # It overrides `min_length`.
        settings.pop("min_length", None)
    if isinstance(forced := settings.get("forced_last_token_id"), list):
        settings["forced_last_token_id"] = forced[0] if len(forced) == 1 else None
        lacking |= {"forced_eos_token_id": forced} if len(forced) > 1 else {}
    settings |= _bans_and_bias(config, lacking)
    _report(config, lacking, _checks.flag("strict", strict))
    return CLASSES[name](**settings)


def _read(source: Any) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return dict(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(complaint("dict_or_path", "a dict or a path", source))
    path: Path | None = Path(source).expanduser()
    if os.fspath(source).startswith(_checkpoint_files.HUB) or os.path.isdir(path or ""):
        path = _checkpoint_files.find(source, "generation_config.json")
    if path is None:
        raise FileNotFoundError(
            f"There is no generation_config.json. Received: dict_or_path='{source}'"
        )
    return _checkpoint_files.read_object(path)


def _is_recent(config: dict[str, Any]) -> bool:
    major = str(config.get("transformers_version")).partition(".")[0]
    return major.isdecimal() and int(major) >= 5


def _sampler_name(config: dict[str, Any]) -> str:
    sample = _checks.flag("do_sample", config.get("do_sample", False))
    if _checks.integer("num_beams", config.get("num_beams", 1), 1) > 1:
        groups = _checks.integer("num_beam_groups", config.get("num_beam_groups", 1), 1)
        return "group_beam" if groups > 1 else "beam"
    if sample:
        return "random"
    alpha = _checks.number("penalty_alpha", config.get("penalty_alpha", 0.0))
    return (
        "contrastive"
        if alpha > 0 and _checks.integer("top_k", config["top_k"], 0) > 1
        else "greedy"
    )


def _bans_and_bias(config: dict[str, Any], lacking: dict[str, Any]) -> dict[str, Any]:
    """Their settings. A bias on several tokens in a row is added to `lacking`."""
    settings: dict[str, Any] = {}
    ends = config.get("eos_token_id", [])
    ends = [[end] for end in (ends if _checks.is_list(ends) else [ends])]
    words = _checks.id_lists("bad_words_ids", config.get("bad_words_ids")) or []
    if banned := [ids for ids in words if ids not in ends]:  # As Transformers does.
        settings["banned_sequences"] = banned
    bias = config.get("sequence_bias", [])
    pairs = list(bias.items()) if isinstance(bias, Mapping) else bias
    if not (
        _checks.is_list(pairs)
        and all(_checks.is_list(x) and len(x) == 2 for x in pairs)
    ):
        raise TypeError(complaint("sequence_bias", "a list of [ids, bias] pairs", bias))
    _checks.id_lists("sequence_bias", [ids for ids, _ in pairs])
    if single := {ids[0]: x for ids, x in pairs if len(ids) == 1}:
        settings["logit_bias"] = single
    if several := [pair for pair in pairs if len(pair[0]) > 1]:
        lacking["sequence_bias"] = several
    return settings


def _report(config: dict[str, Any], lacking: dict[str, Any], strict: bool) -> None:
    unknown = [
        k for k in config if k not in _KNOWN and not str(k).startswith(_UNRELATED)
    ]
    if unknown:
        warnings.warn(
            f"Unknown keys of the config are ignored: {unknown}", stacklevel=3
        )
    if not lacking:
        return
    problem = "No sampler can honour these keys, which change the output"
    received = ", ".join(f"{key}={value!r}" for key, value in lacking.items())
    if strict:
        advice = "Remove them, or pass `strict=False` to go on without them"
        raise ValueError(f"{problem}. {advice}. Received: {received}")
    warnings.warn(f"{problem}, so they are ignored: {received}", stacklevel=3)
