"""What the speculative samplers share."""

import dataclasses
from typing import Any

from keras_samplers import _checks, _limits
from keras_samplers._checks import complaint
from keras_samplers.logits.controls import Controls
from keras_samplers.logits.truncation import Truncation
from keras_samplers.samplers.greedy_sampler import GreedySampler
from keras_samplers.samplers.truncated import TruncatedSampler

_NEUTRAL = {"temperature": 1.0} | dataclasses.asdict(Controls())
del _NEUTRAL["stop_sequences"]  # It says when to end, not what to draw.


class GuessingSampler(TruncatedSampler):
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
            if value != neutral and (neutral is not None or value):
                raise ValueError(
                    f"{type(self).__name__} draws as its `base_sampler` does, "
                    f"so give `{name}` to that. Received: {name}={value!r}"
                )
        base = get(base_sampler)
        if base is not None and (
            not isinstance(base, TruncatedSampler)
            or isinstance(base, GuessingSampler)
            or base._overrides_hook()
        ):
            expected = (
                "greedy or a built-in random sampler, whose distribution is known"
            )
            raise TypeError(complaint("base_sampler", expected, base))
        count = _checks.integer(
            "num_speculative_tokens", num_speculative_tokens, 1, _limits.GUESSES
        )
        self._set(num_speculative_tokens=count, base_sampler=base)
        self._set_seed(seed)
        self._refuse_hook()

    def get_config(self) -> dict[str, Any]:
        from keras_samplers.samplers.registry import serialize

        base = self.base_sampler
        return super().get_config() | {"base_sampler": base and serialize(base)}

    def _truncation(self) -> Truncation:
        return (self.base_sampler or GreedySampler())._truncation()

    def _method_arguments(self) -> dict[str, Any]:
        base = self.base_sampler or GreedySampler()
        stops = [*(base.stop_sequences or ()), *(self.stop_sequences or ())]
        samples = self.num_return_sequences
        return {
            "truncation": self._truncation(),
            "samples": samples if samples > 1 else base.num_return_sequences,
            "controls": dataclasses.replace(base._controls(), stop_sequences=stops),
            "seed_generator": (base if self.seed is None else self)._seed_generator,
            "k": self.num_speculative_tokens,
        }
