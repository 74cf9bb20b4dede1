"""`sampler="model"`: the sampler, limits and stop strings of a checkpoint's config."""

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.models.families import Family, family_of_model_type
from keras_samplers.samplers import registry
from keras_samplers.samplers.generation_config import from_generation_config
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.text.hugging_face.checkpoint import Checkpoint


class _DefaultName(str):
    """A name that the user did not give, so that a family may prefer another."""


DEFAULT_SAMPLER: str = _DefaultName("top_k")


def sampler_of(identifier: object, checkpoint: Checkpoint | None) -> Sampler:
    """As `keras_samplers.get`, but it also takes `"model"`, and refuses `None`."""
    if identifier is DEFAULT_SAMPLER and checkpoint is not None:
        identifier = _family(checkpoint).default_sampler
    if isinstance(identifier, str) and identifier.lower() == "model":
        return _from_checkpoint(checkpoint)
    if (sampler := registry.get(identifier)) is None:
        raise TypeError(complaint("sampler", "a sampler, or its name or config", None))
    return sampler


def _family(checkpoint: Checkpoint) -> Family:
    return family_of_model_type(checkpoint.stored_config["model_type"])


def _from_checkpoint(checkpoint: Checkpoint | None) -> Sampler:
    if checkpoint is None:
        raise ValueError(
            "Only a Hugging Face checkpoint from `Generator.from_preset` has a sampler "
            "of its own. Received: sampler='model'"
        )
    config = _family(checkpoint).sampler_config(checkpoint.generation_config)
    sampler = from_generation_config(config)
    limit = "max_length" if config.get("max_new_tokens") is None else "max_new_tokens"
    defaults = {
        limit: checks.optional_integer(limit, config.get(limit), 1),
        "stop_strings": list(checks.stop_strings(config.get("stop_strings"))),
    }
    sampler._call_defaults = {name: value for name, value in defaults.items() if value}
    return sampler
