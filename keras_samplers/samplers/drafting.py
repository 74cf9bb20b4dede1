"""The base class of the speculative samplers, which draft tokens and verify them."""

from typing import Any

from keras.saving import serialize_keras_object

from keras_samplers.arguments.checks import complaint
from keras_samplers.decoding.search.speculation import SpeculationConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import Params
from keras_samplers.samplers import identifiers
from keras_samplers.samplers.greedy_sampler import GreedySampler
from keras_samplers.samplers.min_p_sampler import MinPSampler
from keras_samplers.samplers.mirostat_sampler import MirostatSampler
from keras_samplers.samplers.random_sampler import RandomSampler
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.samplers.top_k_sampler import TopKSampler
from keras_samplers.samplers.top_p_sampler import TopPSampler
from keras_samplers.samplers.truncated import TruncatedSampler
from keras_samplers.settings.table import PROCESSOR_SETTINGS, SETTINGS

# The shared settings that change the distribution, and so belong to the base sampler.
# Stop sequences only say when to end.
_DISTRIBUTION_SETTINGS = [
    name
    for name in ("temperature", "processors", *PROCESSOR_SETTINGS)
    if name != "stop_sequences"
]
_BASE_CLASSES: dict[str, type[Sampler]] = {
    "greedy": GreedySampler,
    "random": RandomSampler,
    "top_k": TopKSampler,
    "top_p": TopPSampler,
    "min_p": MinPSampler,
}


class DraftingSampler(TruncatedSampler):
    """Generates what its base sampler would, with fewer calls of the model."""

    num_speculative_tokens: int
    base_sampler: TruncatedSampler | None
    seed: int | None

    def __init__(
        self,
        num_speculative_tokens: int,
        base_sampler: object,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        for name in _DISTRIBUTION_SETTINGS:
            value = getattr(self, name)
            if value not in (SETTINGS[name].default, [], {}):
                raise ValueError(
                    f"{type(self).__name__} draws as its `base_sampler` does, "
                    f"so give `{name}` to that. Received: {name}={value!r}"
                )
        self._set(
            num_speculative_tokens=num_speculative_tokens,
            base_sampler=_checked_base(base_sampler),
        )
        self._set_seed(seed)
        self._refuse_hook()

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self.base_sampler is not None:
            config["base_sampler"] = serialize_keras_object(self.base_sampler)
        return config

    def _params(self, temperature: float) -> Params:
        base = self.base_sampler or GreedySampler()
        return base._params(temperature if base.temperature else 0.0)

    def _speculative_strategy(
        self, config_class: type[SpeculationConfig], **fields: Any
    ) -> Strategy:
        """The base sampler's strategy, as a speculative search.

        Args:
            config_class: The config of the way to draft.
            **fields: The fields that this config has beyond `SpeculationConfig`'s.
        """
        base = self.base_sampler or GreedySampler()
        stop_sequences = [*(base.stop_sequences or ()), *(self.stop_sequences or ())]
        num_sequences = self.num_return_sequences
        if num_sequences == 1:
            num_sequences = base.num_return_sequences
        arguments = base._config_arguments(num_sequences)
        arguments["num_return_sequences"] = num_sequences
        arguments["num_draft_tokens"] = self.num_speculative_tokens
        seed_owner = base if self.seed is None else self
        return Strategy(
            config_class(**arguments, **fields),
            base._params(base.temperature),
            {**base._settings, "stop_sequences": stop_sequences},
            self._mode,
            seed_owner._seed_generator,
        )


def _checked_base(identifier: object) -> TruncatedSampler | None:
    """The sampler that `identifier` stands for, if speculation can draw as it does."""
    base = identifiers.to_sampler(identifier, _base_class)
    if base is None:
        return None
    if (
        not isinstance(base, TruncatedSampler)
        or isinstance(base, DraftingSampler | MirostatSampler)
        or base._overrides_hook()
    ):
        raise _refusal(base)
    return base


def _base_class(name: str) -> type[Sampler]:
    if name not in _BASE_CLASSES:
        raise _refusal(name)
    return _BASE_CLASSES[name]


def _refusal(base: Sampler | str) -> TypeError:
    """The error for a sampler, or its name, that cannot be a base sampler."""
    if base == "mirostat" or isinstance(base, MirostatSampler):
        return TypeError(
            "Mirostat cannot be a `base_sampler`: its cut moves with each draw, by "
            "a state that drafting and verifying do not keep. "
            f"Received: base_sampler={base!r}"
        )
    expected = "greedy or a built-in random sampler, whose distribution is known"
    return TypeError(complaint("base_sampler", expected, base))
