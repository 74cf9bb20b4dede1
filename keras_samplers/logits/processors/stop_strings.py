"""`stop_strings`: each row runs an automaton over the tokens that it generates."""

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.processors.base import Processor, Step


class StopStrings(Processor):
    """Takes the table `transitions`, int32 `[states, V]`, and starts in state 0.

    An entry is twice the next state, plus 1 if the token completes a stop string.
    """

    max_stops = None

    def init(self, context: Context) -> Tensor:
        return ops.zeros_like(context.token_ids[:, 0])

    def update(self, state: Tensor, tokens: Tensor) -> Tensor:
        return self._transition(state, tokens) // 2

    def stops(self, tokens: Tensor, step: Step) -> Tensor:
        return self._transition(step.state[:, None], tokens) % 2 == 1

    def _transition(self, states: Tensor, tokens: Tensor) -> Tensor:
        table = self.params["transitions"]
        places = states * table.shape[1] + ops.clip(tokens, 0, table.shape[1] - 1)
        return backend.gather(ops.reshape(table, (-1,)), places)
