"""`stop_strings`: each row runs an automaton over the tokens that it generates."""

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.processors.base import Processor, ProcessorStep


class StopStrings(Processor):
    """Ends a row at the token that completes one of its stop strings."""

    max_stops = None

    @classmethod
    def batch_tables(cls, transitions: Tensor) -> dict[str, Tensor]:
        """Returns the entry of `Batch.tables` that turns this processor on.

        Args:
            transitions: int32 `[states, V]`. An entry is twice the next state, plus 1
                if the token completes a stop string. Each row starts in state 0.
        """
        return cls.qualify({"transitions": transitions})

    def init(self, context: Context) -> Tensor:
        return ops.zeros_like(context.token_ids[:, 0])

    def update(self, state: Tensor, tokens: Tensor) -> Tensor:
        return self._transition(state, tokens) // 2

    def stops(self, tokens: Tensor, step: ProcessorStep) -> Tensor:
        return self._transition(step.state[:, None], tokens) % 2 == 1

    def _transition(self, states: Tensor, tokens: Tensor) -> Tensor:
        table = self.params["transitions"]
        indices = states * table.shape[1] + ops.clip(tokens, 0, table.shape[1] - 1)
        return backend.gather(ops.reshape(table, (-1,)), indices)
