"""What a job needs to know of a sampler, read from its public attributes."""

import keras_samplers as ks
from keras_samplers.settings.table import EXECUTION_SETTINGS


def describe(sampler: "ks.Sampler") -> dict[str, object]:
    """The sampler's class, and its settings that are not at their defaults.

    An output file records them. Those that only say how to compute are left out.
    """
    built_in = next(cls for cls in type(sampler).__mro__ if cls.__name__ in ks.__all__)
    config = sampler.get_config()
    changed = {
        name: config[name]
        for name, default in built_in().get_config().items()
        if config.get(name, default) != default and name not in EXECUTION_SETTINGS
    }
    if changed.pop("base_sampler", None):
        base = describe(sampler.base_sampler)
        changed |= {f"base_{name}": value for name, value in base.items()}
    return {"sampler": type(sampler).__name__} | changed


def draws(sampler: "ks.Sampler") -> bool:
    """Whether the sampler's answers depend on a seed."""
    sampler = getattr(sampler, "base_sampler", sampler)
    top_k = getattr(sampler, "top_k", getattr(sampler, "k", None))
    return hasattr(sampler, "seed") and sampler.temperature > 0 and top_k != 1


def sequences_per_prompt(sampler: "ks.Sampler") -> int:
    """How many sequences the sampler returns for each prompt."""
    base = getattr(sampler, "base_sampler", None)
    if base is not None and sampler.num_return_sequences == 1:
        return base.num_return_sequences
    return sampler.num_return_sequences


def rows_per_prompt(sampler: "ks.Sampler") -> int:
    """How many rows the model sees for each prompt."""
    if isinstance(sampler, ks.ContrastiveSampler):
        return sampler.k
    return getattr(sampler, "num_beams", None) or sequences_per_prompt(sampler)
