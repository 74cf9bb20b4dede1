"""The repetition, presence and frequency penalties.

The first is from Keskar et al. 2019, "CTRL", with the sign rule of Transformers. The
other two are those of OpenAI's API.
"""

import functools

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import Param, Params, column
from keras_samplers.logits.processors.base import (
    PROMPT_TOKEN_WEIGHT,
    Processor,
    ProcessorStep,
    token_weights,
)
from keras_samplers.logits.scatter import scatter

# Scattering one position of the history costs as much as updating this many counts.
_SCATTER_COST = 16


def _off(name: str) -> float:
    return 1.0 if name == "repetition_penalty" else 0.0


def _one_hot(tokens: Tensor, counts: Tensor) -> Tensor:
    return tokens[:, None] == backend.arange(counts.shape[1])


class Penalties(Processor):
    """Lowers the scores of tokens that have occurred. Params are named as keywords.

    The optional param `all_off`, bool `[R]`, marks the rows that have no penalty.
    """

    counts_tokens = True
    follows_history = True

    @staticmethod
    def params_for(**penalties: float) -> Params:
        return {name: Param(value, _off(name)) for name, value in penalties.items()}

    @staticmethod
    def params_from_tensors(**penalties: Tensor) -> dict[str, Tensor]:
        """Like `params_for`, for settings `[R]` that are inputs of a program."""
        is_off = (value == _off(name) for name, value in penalties.items())
        return penalties | {"all_off": functools.reduce(ops.logical_and, is_off)}

    def init(self, context: Context) -> Tensor | None:
        """Returns the counts `[R, V]`, or `None` if recounting is cheaper."""
        length = context.token_ids.shape[1] or 0
        if self.vocab_size is None or length * _SCATTER_COST < self.vocab_size:
            return None
        return scatter(*token_weights(context), self.vocab_size)

    def update(self, state: Tensor, tokens: Tensor) -> Tensor:
        return ops.where(_one_hot(tokens, state), state + 1.0, state)

    def update_in_prompt(self, state: Tensor, tokens: Tensor) -> Tensor:
        return ops.where(_one_hot(tokens, state), state + PROMPT_TOKEN_WEIGHT, state)

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        if "all_off" not in self.params:
            return self._penalize(logits, step)
        return backend.shortcut_if(
            lambda: ops.all(self.params["all_off"]),
            lambda: logits,
            lambda: self._penalize(logits, step),
        )

    def _penalize(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        counts: Tensor = step.token_counts if step.state is None else step.state
        if (factor := column(self.params, "repetition_penalty")) is not None:
            scaled = ops.where(logits > 0.0, logits / factor, logits * factor)
            logits = ops.where(counts > 0.0, scaled, logits)
        cost = column(self.params, "presence_penalty")
        if (cost_per_use := column(self.params, "frequency_penalty")) is not None:
            frequency_cost = cost_per_use * counts
            cost = frequency_cost if cost is None else cost + frequency_cost
        if cost is None:
            return logits
        return ops.where(counts >= 1.0, logits - cost, logits)
