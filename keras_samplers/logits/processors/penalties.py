"""The repetition, presence and frequency penalties.

The first is from Keskar et al. 2019, "CTRL", with the sign rule of Transformers. The
other two are those of OpenAI's API.
"""

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.blocks import scatter
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import (
    IN_PROMPT,
    Processor,
    Stage,
    Step,
    token_weights,
)

_SCATTER_COST = 16  # Of one position of the history, in entries of the counts.


def _is(tokens: Tensor, counts: Tensor) -> Tensor:
    return tokens[:, None] == backend.arange(counts.shape[1])


class Penalties(Processor):
    stage = Stage.PENALTY
    counts_tokens = follows_history = True

    @staticmethod
    def params_for(**penalties: float) -> Params:
        return {
            name: Param(value, 1.0 if name == "repetition_penalty" else 0.0)
            for name, value in penalties.items()
        }

    def init(self, context: Context) -> Tensor | None:
        """The counts `[R, V]`, where keeping them costs less than counting anew."""
        size, length = self._vocab_size, context.token_ids.shape[1]
        if size is None or (length or 0) * _SCATTER_COST < size:
            return None
        return scatter(*token_weights(context), size)

    def update(self, state: Tensor, tokens: Tensor) -> Tensor:
        return ops.where(_is(tokens, state), state + 1.0, state)

    def keep(self, state: Tensor, tokens: Tensor) -> Tensor:
        return ops.where(_is(tokens, state), state + IN_PROMPT, state)

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        counts: Tensor = step.token_counts if step.state is None else step.state
        if (factor := column(self.params, "repetition_penalty")) is not None:
            scaled = ops.where(logits > 0.0, logits / factor, logits * factor)
            logits = ops.where(counts > 0.0, scaled, logits)
        cost = column(self.params, "presence_penalty")
        if (each := column(self.params, "frequency_penalty")) is not None:
            cost = each * counts if cost is None else cost + each * counts
        if cost is None:
            return logits
        return ops.where(counts >= 1.0, logits - cost, logits)
