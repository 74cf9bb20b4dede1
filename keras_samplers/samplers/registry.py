"""The built-in samplers' classes by name, and `get`, `serialize` and `deserialize`."""

from typing import Any

import keras

from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import Constraint
from keras_samplers.samplers import identifiers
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

# The class for each row of `SAMPLERS` in `settings/table.py`.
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


def get(identifier: object) -> Sampler | None:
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
    return identifiers.to_sampler(identifier, CLASSES.__getitem__)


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
    return identifiers.from_config(config, CLASSES.__getitem__, custom_objects)
