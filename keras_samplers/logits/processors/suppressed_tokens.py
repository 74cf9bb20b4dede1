"""The tokens that a model itself rules out, whatever the sampler."""

from collections.abc import Sequence

import numpy as np

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.processors.base import Processor, ProcessorStep
from keras_samplers.logits.scores import BANNED


class SuppressedTokens(Processor):
    """Transformers' `suppress_tokens` and `begin_suppress_tokens`, for all rows."""

    @classmethod
    def batch_tables(
        cls, ids: Sequence[int], first_ids: Sequence[int], vocab_size: int
    ) -> dict[str, np.ndarray]:
        """Returns the `Batch.tables` that ban `ids`, and `first_ids` at first."""
        vocabulary = np.arange(vocab_size)
        masks = {
            "always": np.isin(vocabulary, ids),
            "at_first": np.isin(vocabulary, first_ids),
        }
        return cls.qualify(masks)

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        at_first = ops.logical_and(step.generated_length == 0, self.params["at_first"])
        banned = ops.logical_or(at_first, self.params["always"])
        return ops.where(banned, BANNED, logits)
