"""Speculative decoding with a draft model."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.decoding.search.speculation import DraftModelConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.samplers.drafting import DraftingSampler
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["speculative"]


@register_keras_serializable(package="keras_samplers")
class SpeculativeSampler(DraftingSampler):
    """A small model drafts several tokens, which the model verifies in one call.

    The output has exactly the distribution of `base_sampler`. Give the small model to
    `Generator.compile` as `draft_model`, or to a direct call as `draft_next`. From
    Leviathan et al. 2023, "Fast Inference from Transformers via Speculative Decoding".

    Args:
        num_speculative_tokens: Integer of at least 1, the draft tokens in a round.
        base_sampler: Greedy or a random sampler, as anything that `get` takes. It
            holds the temperature, penalties and bans. `None` is greedy.
        seed: Optional integer, for repeatable draws. By default the base sampler's.
        **kwargs: `stop_sequences`, `num_return_sequences`, `jit_compile` and
            `run_eagerly`, as for `Sampler`.

    Example:

    >>> def fake_next(probabilities):  # The same logits at every step.
    ...     return lambda prompt, cache, index: (np.log([probabilities]), None, cache)
    >>> model, draft = fake_next([0.4, 0.6]), fake_next([0.7, 0.3])
    >>> sampler = ks.SpeculativeSampler(num_speculative_tokens=2)
    >>> sampler(model, prompt=[[0, 0, 0, 0]], index=1, draft_next=draft).numpy()
    array([[0, 1, 1, 1]], dtype=int32)
    """

    def __init__(
        self,
        num_speculative_tokens: int = _SPEC.default("num_speculative_tokens"),
        base_sampler: object = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_speculative_tokens, base_sampler, seed, **kwargs)

    def _make_strategy(self) -> Strategy:
        return self._speculative_strategy(DraftModelConfig)
