"""Samplers by name and by config."""

import inspect
import re
from typing import Any

import keras

from keras_samplers._checks import complaint
from keras_samplers.constraints import Constraint
from keras_samplers.samplers.beam_sampler import BeamSampler
from keras_samplers.samplers.contrastive_sampler import ContrastiveSampler
from keras_samplers.samplers.greedy_sampler import GreedySampler
from keras_samplers.samplers.group_beam_sampler import GroupBeamSampler
from keras_samplers.samplers.min_p_sampler import MinPSampler
from keras_samplers.samplers.mirostat_sampler import MirostatSampler
from keras_samplers.samplers.prompt_lookup_sampler import PromptLookupSampler
from keras_samplers.samplers.random_sampler import RandomSampler
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.samplers.speculative_sampler import SpeculativeSampler
from keras_samplers.samplers.top_k_sampler import TopKSampler
from keras_samplers.samplers.top_p_sampler import TopPSampler

CLASSES: dict[str, type[Sampler]] = {
    "greedy": GreedySampler,
    "random": RandomSampler,
    "top_k": TopKSampler,
    "top_p": TopPSampler,
    "min_p": MinPSampler,
    "mirostat": MirostatSampler,
    "beam": BeamSampler,
    "group_beam": GroupBeamSampler,
    "contrastive": ContrastiveSampler,
    "speculative": SpeculativeSampler,
    "prompt_lookup": PromptLookupSampler,
}

# What a KerasHub config means by the settings that it leaves out.
_KERAS_HUB_DEFAULTS: dict[type[Sampler], dict[str, Any]] = {
    TopPSampler: {"p": 0.1},
    BeamSampler: {"length_penalty": 0.0},
}


def _squash(name: str) -> str:
    return re.sub(r"[-_]", "", name.lower()).removesuffix("sampler")


def _built_in(name: str) -> type[Sampler] | None:
    return {_squash(key): cls for key, cls in CLASSES.items()}.get(_squash(name))


def _unknown(name: str) -> ValueError:
    return ValueError(
        f"Unknown sampler. The names are {', '.join(CLASSES)}; a class of your own "
        f"must be registered with Keras. Received: identifier={name!r}"
    )


def class_named(name: str) -> type[Sampler]:
    if (cls := _built_in(name)) is None:
        raise _unknown(name)
    return cls


def _is_from_keras_hub(path: object) -> bool:
    return str(path).startswith(("keras_hub", "keras_nlp"))


def _from_keras_hub(cls: type[Sampler], settings: dict[str, Any]) -> Sampler:
    settings = _KERAS_HUB_DEFAULTS.get(cls, {}) | settings
    if cls is SpeculativeSampler:  # Its temperature overrides that of its base.
        temperature = {"temperature": settings.pop("temperature", 1.0)}
        if (base := get(settings.get("base_sampler"))) is not None:
            settings["base_sampler"] = base.from_config(base.get_config() | temperature)
    return cls.from_config(settings)


def get(identifier: Any) -> Sampler | None:
    """Returns the sampler that `identifier` stands for.

    Args:
        identifier: A name such as `"top_p"` (in any letter case, with `-`, `_` or
            nothing between words), a class name, a config from `serialize` or from
            KerasHub, a class, a sampler or `None`.

    Example:

    >>> ks.get("top-p")
    TopPSampler()
    >>> ks.get({"class_name": "beam", "config": {"num_beams": 3}})
    BeamSampler(num_beams=3)
    """
    if identifier is None or isinstance(identifier, Sampler):
        return identifier
    if isinstance(identifier, str):
        return class_named(identifier)()
    if isinstance(identifier, dict):
        return get(deserialize(identifier))
    if inspect.isclass(identifier):
        if issubclass(identifier, Sampler):
            return identifier()
    elif _is_from_keras_hub(type(identifier).__module__):
        return deserialize(keras.saving.serialize_keras_object(identifier))
    expected = "a sampler's name, config, class or instance"
    raise TypeError(complaint("identifier", expected, identifier))


def serialize(sampler: Sampler | Constraint) -> dict[str, Any]:
    """Returns a dict that JSON can hold, and that `deserialize` reads.

    Example:

    >>> config = ks.serialize(ks.TopKSampler(k=3))
    >>> config["registered_name"], config["config"]["k"]
    ('keras_samplers>TopKSampler', 3)
    """
    if not isinstance(sampler, Sampler | Constraint):
        raise TypeError(complaint("sampler", "a `Sampler` or a `Constraint`", sampler))
    return keras.saving.serialize_keras_object(sampler)


def deserialize(
    config: dict[str, Any], custom_objects: dict[str, Any] | None = None
) -> Any:
    """Makes a sampler or a constraint from `serialize`'s result, or a KerasHub config.

    Args:
        config: A dict with `"class_name"` and `"config"`.
        custom_objects: Classes of your own by name, unless they are registered with
            `keras.saving.register_keras_serializable`.

    Example:

    >>> ks.deserialize(ks.serialize(ks.TopKSampler(k=3)))
    TopKSampler(k=3)
    """
    name = config.get("class_name") if isinstance(config, dict) else None
    if not isinstance(name, str) or not isinstance(config.get("config", {}), dict):
        expected = 'a dict with a "class_name" and a dict "config"'
        raise (ValueError if isinstance(config, dict) else TypeError)(
            complaint("config", expected, config)
        )
    settings = config.get("config", {})
    registered = config.get("registered_name") or name
    with keras.saving.custom_object_scope(custom_objects or {}):
        if _is_from_keras_hub(registered) or _is_from_keras_hub(config.get("module")):
            return _from_keras_hub(class_named(name.rpartition(">")[2]), settings)
        found = keras.saving.get_registered_object(registered)
        found = found or keras.saving.get_registered_object(name)
        # A class from elsewhere is not ours merely because it has the same name.
        if found is None and (config.get("module") or "keras_samplers").startswith(
            "keras_samplers"
        ):
            found = _built_in(name)
        if not (inspect.isclass(found) and issubclass(found, Sampler | Constraint)):
            raise _unknown(registered)
        return found.from_config(dict(settings))
