"""Checks the shared keywords that hold collections, and writes them to configs."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_samplers import _checks
from keras_samplers._checks import complaint
from keras_samplers.logits.processor import LogitsProcessor


def logit_bias(value: Any) -> dict[int, float] | None:
    """From a dict, or from the pairs that a config holds."""
    if value is None:
        return None
    pairs = list(value.items()) if isinstance(value, Mapping) else value
    if not _checks.is_list(pairs) or not all(
        _checks.is_list(pair) and len(pair) == 2 for pair in pairs
    ):
        raise TypeError(complaint("logit_bias", "a dict from token id to bias", value))
    # JSON has turned the keys of a dict into strings.
    keys = [int(k) if isinstance(k, str) and k.isdecimal() else k for k, _ in pairs]
    ids = _checks.token_ids("logit_bias", keys)
    if len(set(ids)) < len(ids):
        raise ValueError(complaint("logit_bias", "one bias for each id", value))
    biases = (
        x if x == -math.inf else _checks.number("logit_bias", x) for _, x in pairs
    )
    return dict(zip(ids, map(float, biases), strict=True))


def id_list(name: str, value: Any) -> list[int] | None:
    return None if value is None else list(_checks.token_ids(name, value))


def id_lists(name: str, value: Any) -> list[list[int]] | None:
    if value is None:
        return None
    expected = "a list of lists of token ids, none of them empty"
    if not _checks.is_list(value) or not all(map(_checks.is_list, value)):
        raise TypeError(complaint(name, expected, value))
    if not all(map(len, value)):
        raise ValueError(complaint(name, expected, value))
    return [list(_checks.token_ids(name, ids)) for ids in value]


def processors(value: Any) -> list[LogitsProcessor] | None:
    if value is None:
        return None
    if not isinstance(value, list | tuple) or not all(
        isinstance(item, LogitsProcessor) for item in value
    ):
        expected = "a list of instances of `keras_samplers.LogitsProcessor`"
        raise TypeError(complaint("processors", expected, value))
    for item in value:
        if list(inspect.signature(item).parameters)[:2] == ["input_ids", "scores"]:
            expected = "called as `(logits, context)`, not `(input_ids, scores)`"
            raise TypeError(complaint("processors", expected, value))
    return list(value)


def to_config(settings: dict[str, Any]) -> dict[str, Any]:
    config = dict(settings)
    if config.get("logit_bias") is not None:
        config["logit_bias"] = [list(pair) for pair in config["logit_bias"].items()]
    if config.get("processors"):
        config["processors"] = serialize_keras_object(config["processors"])
    return config


def from_config(config: dict[str, Any]) -> dict[str, Any]:
    if not config.get("processors"):
        return config
    made = [
        deserialize_keras_object(item) if isinstance(item, dict) else item
        for item in config["processors"]
    ]
    return config | {"processors": made}
