"""Speculative decoding from the sequence's own history."""

from typing import Any

from keras.saving import register_keras_serializable

from keras_samplers.decoding.search.speculation import PromptLookupConfig
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.samplers.drafting import DraftingSampler
from keras_samplers.settings.table import SAMPLERS

_SPEC = SAMPLERS["prompt_lookup"]


@register_keras_serializable(package="keras_samplers")
class PromptLookupSampler(DraftingSampler):
    """Drafts tokens by copying from the text so far, and verifies them in one call.

    It is faster where the output copies from the prompt, as in editing, quoting or
    code, and it gives exactly the tokens of `base_sampler`. From Saxena 2023, "Prompt
    Lookup Decoding".

    Args:
        num_speculative_tokens: Integer of at least 1, the draft tokens in a round.
        max_ngram_size: Integer of at least 1. The latest tokens, up to this many, are
            looked up in the prompt and the output.
        base_sampler: Greedy or a random sampler, as anything that `get` takes. It
            holds the temperature, penalties and bans. `None` is greedy.
        seed: Optional integer, for repeatable draws. By default the base sampler's.
        **kwargs: `stop_sequences`, `num_return_sequences`, `jit_compile` and
            `run_eagerly`, as for `Sampler`.

    Example:

    >>> def fake_model(tokens, mask):  # Counts 0, 1, 2, 0, ...
    ...     return keras.ops.one_hot((tokens + 1) % 3, 3)
    >>> sampler = ks.PromptLookupSampler(num_speculative_tokens=3)
    >>> sampler([0, 1, 2, 0], token_probability_fn=fake_model, max_length=9).numpy()
    array([0, 1, 2, 0, 1, 2, 0, 1, 2], dtype=int32)
    """

    max_ngram_size: int

    def __init__(
        self,
        num_speculative_tokens: int = _SPEC.default("num_speculative_tokens"),
        max_ngram_size: int = _SPEC.default("max_ngram_size"),
        base_sampler: object = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_speculative_tokens, base_sampler, seed, **kwargs)
        self._set(_SPEC, max_ngram_size=max_ngram_size)

    def _make_strategy(self) -> Strategy:
        return self._speculative_strategy(
            PromptLookupConfig, max_ngram_size=self.max_ngram_size
        )
