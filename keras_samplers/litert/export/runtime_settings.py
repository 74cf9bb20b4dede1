"""Turns the settings that an app gives into a sampler's params, inside the file."""

from keras import ops

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.search.beam import BeamConfig
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.litert.runtime.settings import (
    RUNTIME_CUTS,
    RUNTIME_PENALTIES,
    RUNTIME_SETTINGS,
)
from keras_samplers.logits.processors.penalties import Penalties
from keras_samplers.logits.scores import HIGHEST
from keras_samplers.logits.truncation_params import params_from_tensors
from keras_samplers.samplers.greedy_sampler import GreedySampler
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.settings import resolver
from keras_samplers.settings.kinds import Integer, Number


def defaults(sampler: Sampler, max_length: int) -> dict[str, int | float]:
    """The inputs that a file takes, with the values at which it acts as `sampler`."""
    config = sampler._strategy.config
    if config.speculates:
        sampler = sampler.base_sampler or GreedySampler()
    names = ["max_new_tokens", *RUNTIME_PENALTIES]
    values = {**sampler._settings, "max_new_tokens": max_length}
    if isinstance(config, BeamConfig):
        names.append("length_penalty")
    elif isinstance(config, SamplingConfig) and config.hook is None:
        names += RUNTIME_CUTS
        values |= sampler._cuts()
        if isinstance(sampler, GreedySampler):
            values |= resolver.default_cuts("greedy")
    return {
        name: RUNTIME_SETTINGS[name].off if values.get(name) is None else values[name]
        for name in names
    }


def params(
    inputs: dict[str, Tensor], vocab_size: int
) -> tuple[dict[str, Tensor], Tensor]:
    """Computes `Batch.params` from the file's inputs.

    Args:
        inputs: A tensor `[batch]` for each runtime setting.
        vocab_size: The size of the model's vocabulary.

    Returns:
        The params, in which a value that is out of range is switched off, and a bool
        tensor `[batch]` that marks the rows whose values are all in range.
    """
    valid_rows = ops.convert_to_tensor(True)
    values = {}
    for name, value in inputs.items():
        setting = RUNTIME_SETTINGS[name]
        in_range = _is_in_range(value, setting.kind)
        valid_rows = ops.logical_and(valid_rows, in_range)
        values[name] = ops.where(in_range, value, setting.off)
    penalties = {name: values[name] for name in RUNTIME_PENALTIES}
    batch_params = Penalties.qualify(Penalties.params_from_tensors(**penalties))
    if "length_penalty" in values:
        batch_params["length_penalty"] = values["length_penalty"]
    if "temperature" in values:
        cuts = {name: values[name] for name in RUNTIME_CUTS}
        batch_params |= params_from_tensors(**cuts, vocab_size=vocab_size)
    return batch_params, valid_rows


def _is_in_range(value: Tensor, kind: Integer | Number) -> Tensor:
    """A bool tensor of the shape of `value`. NaN and the infinities are in no range."""
    number = ops.cast(value, "float32")
    low = max(kind.low, -HIGHEST)
    high = float(min(kind.high, HIGHEST))
    excludes_low = isinstance(kind, Number) and kind.excludes_low
    reaches_low = number > low if excludes_low else number >= low
    return ops.logical_and(reaches_low, number <= high)
