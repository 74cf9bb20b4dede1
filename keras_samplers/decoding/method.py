"""A sampler as the drivers see it."""

import abc

from keras_samplers._typing import Tensor
from keras_samplers.decoding.search import Search
from keras_samplers.decoding.task import Task
from keras_samplers.logits.controls import Controls


class Method(abc.ABC):
    """An algorithm with its settings, ready to be bound to any task."""

    returned: int
    """Sequences that `decode` returns for each prompt."""
    width: int
    """Rows that the model sees for each prompt."""
    batch_beams: bool | str = "auto"
    """Whether one call of the model may take all of a prompt's rows."""
    all_beams: bool = False
    """Whether KerasHub's call form returns every beam, with its sum."""
    needs_hidden: bool = False
    """Whether it compares the model's hidden states."""
    controls: Controls

    @property
    def runs_user_code(self) -> bool:
        """Whether a step calls a function that XLA may be unable to compile."""
        return bool(self.controls.processors)

    @abc.abstractmethod
    def search(self, task: Task, detailed: bool) -> Search:
        """Only a `detailed` search keeps the log-probabilities of its tokens."""

    def seed_words(self, given: Tensor | None) -> Tensor | None:
        """The seed for one call: the `given` one, or else a fresh one.

        `None` if the method draws no random numbers.
        """
        return None
