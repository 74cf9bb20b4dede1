"""What greedy and the random samplers share."""

import dataclasses
from typing import Any

from keras import ops
from keras.random import SeedGenerator

from keras_samplers import _checks, backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import forms
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.sampling import SamplingMethod
from keras_samplers.logits.controls import Controls
from keras_samplers.logits.truncation import Truncation
from keras_samplers.samplers.sampler import Sampler


class TruncatedSampler(Sampler):
    """Draws from the part of the distribution that a `Truncation` keeps."""

    _seed_generator: SeedGenerator | None = None

    def _truncation(self) -> Truncation:
        raise NotImplementedError

    def _set_seed(self, seed: Any) -> None:
        seed = _checks.seed(seed)
        self._set(seed=seed)
        # A `SeedGenerator` may store its seed in 32 bits.
        small = seed and seed % _checks.INT32_MAX
        self._seed_generator = backend.outside_trace(lambda: SeedGenerator(small))

    def get_next_token(self, probabilities: Tensor) -> Tensor:
        """Applies this sampler's rule to `probabilities`, for a subclass to call."""
        rule = self._truncation()
        rule = dataclasses.replace(rule, temperature=0.0 if rule.greedy else 1.0)
        method = SamplingMethod(
            rule, 1, Controls(), seed_generator=self._seed_generator
        )
        logits = ops.log(ops.convert_to_tensor(probabilities))
        return forms.sample(method, logits, None, None)

    def _make_method(self) -> Method:
        if self._overrides_hook():
            return super()._make_method()
        return SamplingMethod(
            self._truncation(),
            self.num_return_sequences,
            self._controls(),
            seed_generator=self._seed_generator,
        )
