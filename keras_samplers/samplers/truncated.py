"""The base class of greedy search and of the samplers that draw at random."""

from keras import ops
from keras.random import SeedGenerator

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.drivers import one_step
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.params import Params
from keras_samplers.logits.truncation_params import truncation_params
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.settings.resolver import Values
from keras_samplers.settings.table import PROCESSOR_SETTINGS


class TruncatedSampler(Sampler):
    """Truncates the distribution with some cuts, such as top-k, and draws from it."""

    _seed_generator: SeedGenerator | None = None
    _config_class = SamplingConfig

    def _cuts(self) -> Values:
        """The arguments of `truncation_params`, except for the temperature."""
        raise NotImplementedError

    def _params(self, temperature: float) -> Params:
        """The numbers that the compiled program takes, at this `temperature`."""
        return truncation_params(temperature, **self._cuts())

    def _set_seed(self, seed: object) -> None:
        """Stores the argument `seed`, and creates the seed state from it."""
        self._set(seed=seed)
        checked_seed = self._settings["seed"]
        # A `SeedGenerator` may store its seed in 32 bits.
        short_seed = None if checked_seed is None else checked_seed % checks.INT32_MAX
        self._seed_generator = backend.outside_trace(lambda: SeedGenerator(short_seed))

    def get_next_token(self, probabilities: Tensor) -> Tensor:
        """Applies this sampler's rule to `probabilities`, for a subclass to call."""
        # The processors and the temperature have been applied already.
        strategy = Strategy(
            SamplingConfig(rows_per_prompt=1, num_return_sequences=1),
            self._params(1.0 if self.temperature else 0.0),
            {name: setting.default for name, setting in PROCESSOR_SETTINGS.items()},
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
