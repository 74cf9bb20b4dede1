"""Turns the settings that an app gives into a sampler's params, inside the file."""

from typing import Any

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.decoding.search.beam import BeamConfig
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.logits import truncation
from keras_samplers.logits.scores import HIGHEST
from keras_samplers.models.litert.settings import CUTS, PENALTIES, SETTINGS
from keras_samplers.samplers.greedy_sampler import GreedySampler
from keras_samplers.samplers.sampler import Sampler


def defaults(sampler: Sampler, length: int) -> dict[str, Any]:
    """The inputs that a file takes, with the values at which it acts as `sampler`."""
    config, own = sampler._strategy.config, {}
    if config.speculates:
        sampler = sampler.base_sampler or GreedySampler()
    names = ["max_new_tokens", *PENALTIES]
    if isinstance(config, BeamConfig):
        names.append("length_penalty")
    elif isinstance(config, SamplingConfig) and config.hook is None:
        names, own = [*names, *CUTS], sampler._cuts()
        own = own | ({"temperature": 0.0} if isinstance(sampler, GreedySampler) else {})
    own = {**sampler._settings, **own, "max_new_tokens": length}
    return {x: SETTINGS[x].off if own.get(x) is None else own[x] for x in names}


def params(given: dict[str, Tensor], vocab_size: int) -> tuple[dict[str, Any], Tensor]:
    """`Batch.params` for settings `[B]`, and the rows in which all are in range."""
    valid, values = ops.convert_to_tensor(True), {}
    for name, x in given.items():
        off, low, high, above = SETTINGS[name]
        number, low = ops.cast(x, "float32"), max(low, -HIGHEST)
        fits = number > low if above else number >= low  # NaN fits nothing.
        fits = ops.logical_and(fits, number <= min(high, HIGHEST))
        valid, values[name] = ops.logical_and(valid, fits), ops.where(fits, x, off)
    found = {f"Penalties.{name}": values[name] for name in PENALTIES}
    if "length_penalty" in values:
        found["length_penalty"] = values["length_penalty"]
    if "temperature" in values:
        cuts = {name: values[name] for name in CUTS}
        found |= truncation.params_from_tensors(**cuts, vocab_size=vocab_size)
    return found, valid
