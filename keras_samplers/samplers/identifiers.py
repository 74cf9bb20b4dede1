"""Reads what a user may pass for a sampler: a name, a config, a class or an instance.

This module imports no concrete sampler, and its callers say which class a name has.
So the speculative samplers can read their `base_sampler` with it, and `registry.py`,
which imports them, can read any sampler.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import keras

from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import Constraint
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.settings import resolver
from keras_samplers.settings.table import SAMPLERS

# Gives the class for a key of `SAMPLERS`.
ClassLookup: TypeAlias = Callable[[str], type[Sampler]]

# What a KerasHub config means by the settings that it leaves out.
_KERAS_HUB_DEFAULTS = {"top_p": {"p": 0.1}, "beam": {"length_penalty": 0.0}}


def to_sampler(identifier: object, class_for: ClassLookup) -> Sampler | None:
    """Does the work of `registry.get`, which describes `identifier`."""
    if identifier is None or isinstance(identifier, Sampler):
        return identifier
    if isinstance(identifier, str):
        return class_for(resolver.built_in_name(identifier))()
    if isinstance(identifier, dict):
        return to_sampler(from_config(identifier, class_for), class_for)
    if inspect.isclass(identifier):
        if issubclass(identifier, Sampler):
            return identifier()
    elif _is_from_keras_hub(type(identifier).__module__):
        return to_sampler(keras.saving.serialize_keras_object(identifier), class_for)
    expected = "a sampler's name, config, class or instance"
    raise TypeError(complaint("identifier", expected, identifier))


def from_config(
    config: object,
    class_for: ClassLookup,
    custom_objects: Mapping[str, object] | None = None,
) -> Sampler | Constraint:
    """Does the work of `registry.deserialize`, which describes the arguments."""
    expected = 'a dict with a "class_name" and a dict "config"'
    if not isinstance(config, dict):
        raise TypeError(complaint("config", expected, config))
    class_name = config.get("class_name")
    settings = config.get("config", {})
    if not isinstance(class_name, str) or not isinstance(settings, dict):
        raise ValueError(complaint("config", expected, config))
    registered_name = config.get("registered_name") or class_name
    module = config.get("module") or "keras_samplers"

    with keras.saving.custom_object_scope(custom_objects or {}):
        if _is_from_keras_hub(registered_name) or _is_from_keras_hub(module):
            name = resolver.built_in_name(class_name.rpartition(">")[2])
            return _from_keras_hub_config(name, settings, class_for)
        cls = keras.saving.get_registered_object(registered_name)
        cls = cls or keras.saving.get_registered_object(class_name)
        # A class from elsewhere is not ours merely because it has the same name.
        if cls is None and module.startswith("keras_samplers"):
            name = resolver.canonical_name(class_name)
            cls = class_for(name) if name in SAMPLERS else None
        if not (inspect.isclass(cls) and issubclass(cls, Sampler | Constraint)):
            raise resolver.unknown_sampler(registered_name)
        return cls.from_config(dict(settings))


def _is_from_keras_hub(path: object) -> bool:
    """Whether a module's path or a registered name belongs to KerasHub."""
    return str(path).startswith(("keras_hub", "keras_nlp"))


def _from_keras_hub_config(
    name: str, settings: dict[str, Any], class_for: ClassLookup
) -> Sampler:
    """Our sampler `name`, with the meaning that `settings` have in KerasHub."""
    settings = {**_KERAS_HUB_DEFAULTS.get(name, {}), **settings}
    if name == "speculative":
        # In KerasHub, this sampler's temperature overrides that of its base sampler.
        temperature = settings.pop("temperature", 1.0)
        base = to_sampler(settings.get("base_sampler"), class_for)
        if base is not None:
            base_config = base.get_config() | {"temperature": temperature}
            settings["base_sampler"] = base.from_config(base_config)
    return class_for(name).from_config(settings)
