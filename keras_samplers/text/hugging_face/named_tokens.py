"""Finds a checkpoint's named tokens, such as `eos_token`, as Transformers 5 does.

A checkpoint need not list them: those that it leaves out have the defaults of its
tokenizer's class, and without a `tokenizer_class` its `model_type` implies the class.
"""

import json
import re
from typing import Any

_END_OF_TEXT = "<|endoftext|>"
_GPT2 = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT)
_QWEN = dict.fromkeys(("eos_token", "pad_token", "unk_token"), _END_OF_TEXT)
_LLAMA = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_T5 = {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
_ROBERTA = {
    **_LLAMA,
    "cls_token": "<s>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
}


def _in_brackets(names: str, brackets: str) -> dict[str, str]:
    """Tokens that are their own names in brackets, such as `<bos>` or `[CLS]`."""
    return {f"{x.lower()}_token": brackets[0] + x + brackets[1] for x in names.split()}


# By the name of the class, without `Tokenizer` or `TokenizerFast`.
_DEFAULTS_BY_CLASS = {
    "Bart": _ROBERTA,
    "Bert": _in_brackets("CLS MASK PAD SEP UNK", "[]"),
    "CodeGen": _GPT2,
    "CodeLlama": {
        **_LLAMA,
        "prefix_token": "▁<PRE>",
        "middle_token": "▁<MID>",
        "suffix_token": "▁<SUF>",
        "eot_token": "▁<EOT>",
        "fill_token": "<FILL_ME>",
    },
    "Cohere": {
        **_in_brackets("CLS PAD SEP UNK", "<>"),
        "bos_token": "<BOS_TOKEN>",
        "eos_token": "<|END_OF_TURN_TOKEN|>",
        "mask_token": "<MASK_TOKEN>",
    },
    "Gemma": _in_brackets("bos eos mask pad unk", "<>"),
    "GPT2": _GPT2,
    "GPTNeoX": {**_GPT2, "pad_token": "<|padding|>"},
    "Llama": _LLAMA,
    "MBart": _ROBERTA,
    "Qwen2": _QWEN,
    "Qwen3_5": _QWEN,
    "Roberta": _ROBERTA,
    "T5": _T5,
    "Whisper": _GPT2,
    "XLMRoberta": _ROBERTA,
}
_GENERIC = "TokenizersBackend"  # It reads `tokenizer.json` as it is, with no defaults.
_MODEL_TYPES_BY_CLASS = {
    "Gemma": "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text t5gemma",
    "GPT2": "blip-2 gpt2 opt phi",
    "GPTNeoX": "gpt_neox",
    "MBart": "mbart",
    "Qwen2": "qwen2 qwen2_moe qwen3 qwen3_moe",
    "Qwen3_5": "qwen3_5 qwen3_5_text qwen3_5_moe qwen3_5_moe_text",
    "Roberta": "bart",
    "T5": "mt5 t5",
    "Whisper": "whisper",
    _GENERIC: "mistral mixtral phi3 umt5",
}
_CLASS_BY_MODEL_TYPE = {
    model_type: class_name
    for class_name, model_types in _MODEL_TYPES_BY_CLASS.items()
    for model_type in model_types.split()
}
# Many checkpoints of these types name a wrong class, so Transformers ignores it.
_TYPES_WITH_WRONG_CLASS = ("qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text")
# `tokenizer.json` is searched as a text, since parsing a large one takes a second.
_BYTE_LEVEL = re.compile(r'"type":\s*"ByteLevel"')
_PAD_TOKEN = re.compile(r'"pad_token":\s*("(?:[^"\\]|\\.)*")')


def complete_config(
    tokenizer_config: dict[str, Any],
    special_tokens_map: dict[str, Any],
    model_config: dict[str, Any],
    definition: str,
) -> dict[str, Any]:
    """`tokenizer_config` with every named token. A `None` in it turns a default off.

    Args:
        tokenizer_config: The content of `tokenizer_config.json`.
        special_tokens_map: The content of `special_tokens_map.json`.
        model_config: The content of `config.json`.
        definition: The text of `tokenizer.json`.
    """
    config = tokenizer_config
    if "added_tokens_decoder" not in config:  # With that key, the map is only a copy.
        config = config | special_tokens_map
    class_name = _class_name(tokenizer_config, model_config)
    # Llama 3's byte-level tokenizers are often mislabelled with Llama 2's class.
    if class_name == "Llama" and _BYTE_LEVEL.search(definition):
        class_name = _GENERIC
    defaults = _DEFAULTS_BY_CLASS.get(class_name, {})
    if "model_type" in model_config and (padding := _PAD_TOKEN.search(definition)):
        defaults = {"pad_token": json.loads(padding[1])} | defaults
    config = defaults | config
    for key in ("model_specific_special_tokens", "extra_special_tokens"):
        if isinstance(config.get(key), dict):
            config |= config[key]
    return config


def _class_name(tokenizer_config: dict[str, Any], model_config: dict[str, Any]) -> str:
    model_type = model_config.get("model_type", "")
    implied = _CLASS_BY_MODEL_TYPE.get(model_type)
    stated = tokenizer_config.get("tokenizer_class")
    stated = stated or model_config.get("tokenizer_class")
    if not stated or implied == _GENERIC or model_type in _TYPES_WITH_WRONG_CLASS:
        return implied or _GENERIC
    return str(stated).removesuffix("Fast").removesuffix("Tokenizer")
