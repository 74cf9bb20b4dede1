"""What greedy and the random samplers share."""

from typing import Any

from keras import ops
from keras.random import SeedGenerator

from keras_samplers import _checks, backend
from keras_samplers._keywords import KEYWORDS
from keras_samplers._typing import Tensor
from keras_samplers.backend import Mode
from keras_samplers.decoding.calls import one_step
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import Params
from keras_samplers.logits.truncation import truncation_params
from keras_samplers.samplers.sampler import Sampler


class TruncatedSampler(Sampler):
    """Draws from the part of the distribution that its cuts keep."""

    _seed_generator: SeedGenerator | None = None
    _config_class = SamplingConfig

    def _cuts(self) -> dict[str, Any]:
        """The arguments of `truncation_params`, but for the temperature."""
        raise NotImplementedError

    def _params(self, temperature: float) -> Params:
        return truncation_params(temperature, **self._cuts())

    def _set_seed(self, seed: Any) -> None:
        seed = _checks.seed(seed)
        self._set(seed=seed)
        # A `SeedGenerator` may store its seed in 32 bits.
        small = seed and seed % _checks.INT32_MAX
        self._seed_generator = backend.outside_trace(lambda: SeedGenerator(small))

    def get_next_token(self, probabilities: Tensor) -> Tensor:
        """Applies this sampler's rule to `probabilities`, for a subclass to call."""
        strategy = Strategy(
            SamplingConfig(rows_per_prompt=1, num_return_sequences=1),
            self._params(1.0 if self.temperature else 0.0),
            {name: keyword.default for name, keyword in KEYWORDS.items()},
            Mode.EAGER,
            self._seed_generator,
        )
        logits = ops.log(ops.convert_to_tensor(probabilities))
        return one_step.sample(strategy, logits, None, None)

    def _make_strategy(self) -> Strategy:
        if self._overrides_hook():
            return super()._make_strategy()
        config = self._config_class(**self._config_arguments(self.num_return_sequences))
        params = self._params(self.temperature)
        return Strategy(
            config, params, self._settings, self._mode, self._seed_generator
        )
