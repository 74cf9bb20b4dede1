"""`sampler="model"`: the sampler, limits and stop strings of a checkpoint's config."""

from typing import Any

from keras_samplers import _checks
from keras_samplers._checks import complaint
from keras_samplers.models.checkpoints.checkpoint import Checkpoint
from keras_samplers.samplers import registry
from keras_samplers.samplers.generation_config import from_generation_config
from keras_samplers.samplers.sampler import Sampler


def sampler_of(identifier: Any, checkpoint: Checkpoint | None) -> Sampler:
    """For `"model"`, and for anything that `get` takes but `None`."""
    if isinstance(identifier, str) and identifier.lower() == "model":
        return _own(checkpoint)
    if (sampler := registry.get(identifier)) is None:
        raise TypeError(complaint("sampler", "a sampler, or its name or config", None))
    return sampler


def _own(checkpoint: Checkpoint | None) -> Sampler:
    if checkpoint is None:
        raise ValueError(
            "Only a Hugging Face checkpoint from `Generator.from_preset` has a sampler "
            "of its own. Received: sampler='model'"
        )
    config = checkpoint.generation_config
    sampler = from_generation_config(config)
    limit = "max_length" if config.get("max_new_tokens") is None else "max_new_tokens"
    defaults = {
        limit: _checks.optional_integer(limit, config.get(limit), 1),
        "stop_strings": list(_checks.stop_strings(config.get("stop_strings"))),
    }
    sampler._call_defaults = {name: x for name, x in defaults.items() if x}
    return sampler
