"""What the speculative samplers share."""

from typing import Any

from keras_samplers import _checks, _limits
from keras_samplers._checks import complaint
from keras_samplers._keywords import KEYWORDS
from keras_samplers.decoding.search.speculation import SpeculationConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import Params
from keras_samplers.samplers.greedy_sampler import GreedySampler
from keras_samplers.samplers.mirostat_sampler import MirostatSampler
from keras_samplers.samplers.truncated import TruncatedSampler

_NEUTRAL: dict[str, Any] = {"temperature": 1.0, "processors": None}
_NEUTRAL |= {name: keyword.default for name, keyword in KEYWORDS.items()}
del _NEUTRAL["stop_sequences"]  # It says when to end, not what to draw.


class DraftingSampler(TruncatedSampler):
    """Generates what its base sampler would, with fewer calls of the model."""

    num_speculative_tokens: int
    base_sampler: TruncatedSampler | None
    seed: int | None

    def __init__(
        self,
        num_speculative_tokens: int,
        base_sampler: Any,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        # The registry imports every sampler, this one's subclasses too.
        from keras_samplers.samplers.registry import get

        super().__init__(**kwargs)
        for name, neutral in _NEUTRAL.items():
            value = getattr(self, name)
            if value not in (neutral, [], {}):
                raise ValueError(
                    f"{type(self).__name__} draws as its `base_sampler` does, "
                    f"so give `{name}` to that. Received: {name}={value!r}"
                )
        base = get(base_sampler)
        if isinstance(base, MirostatSampler):
            raise TypeError(
                "Mirostat cannot be a `base_sampler`: its cut moves with each draw, by "
                "a state that drafting and verifying do not keep. "
                f"Received: base_sampler={base!r}"
            )
        if base is not None and (
            not isinstance(base, TruncatedSampler)
            or isinstance(base, DraftingSampler)
            or base._overrides_hook()
        ):
            expected = (
                "greedy or a built-in random sampler, whose distribution is known"
            )
            raise TypeError(complaint("base_sampler", expected, base))
        count = _checks.integer(
            "num_speculative_tokens", num_speculative_tokens, 1, _limits.DRAFT_TOKENS
        )
        self._set(num_speculative_tokens=count, base_sampler=base)
        self._set_seed(seed)
        self._refuse_hook()

    def get_config(self) -> dict[str, Any]:
        from keras_samplers.samplers.registry import serialize

        base = self.base_sampler
        return super().get_config() | {"base_sampler": base and serialize(base)}

    def _params(self, temperature: float) -> Params:
        base = self.base_sampler or GreedySampler()
        return base._params(temperature if base.temperature else 0.0)

    def _speculate(self, cls: type[SpeculationConfig], **fields: Any) -> Strategy:
        """The base sampler's strategy, with a config of the class `cls`."""
        base = self.base_sampler or GreedySampler()
        stops = [*(base.stop_sequences or ()), *(self.stop_sequences or ())]
        samples = self.num_return_sequences
        samples = samples if samples > 1 else base.num_return_sequences
        arguments = base._config_arguments(samples)
        arguments["num_return_sequences"] = samples
        return Strategy(
            cls(**arguments, num_draft_tokens=self.num_speculative_tokens, **fields),
            base._params(base.temperature),
            {**base._settings, "stop_sequences": stops},
            self._mode,
            (base if self.seed is None else self)._seed_generator,
        )
