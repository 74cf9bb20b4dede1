"""A sampler as the drivers see it."""

import abc
from collections.abc import Callable
from typing import Any

from keras_samplers._typing import Tensor
from keras_samplers.decoding import footprint, loop
from keras_samplers.decoding.loop import Carry, Models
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
    needs_draft: bool = False
    """Whether it needs a second, smaller model."""
    speculates: bool = False
    """Whether it may feed the model a position again, with another token."""
    draws: bool = False
    """Whether it needs a seed."""
    reorders: bool = False
    """Whether a prompt's rows take each other's place."""
    revises: bool = False
    """Whether a later step may take back tokens of the result so far."""
    hook: Callable[[Tensor], Tensor] | None = None
    """The user's way to choose among probabilities."""
    controls: Controls

    @property
    def runs_user_code(self) -> bool:
        """Whether a step calls a function that XLA may be unable to compile."""
        return bool(self.hook or self.controls.processors)

    @abc.abstractmethod
    def search(self, task: Task, detailed: bool) -> Search:
        """Only a `detailed` search keeps the log-probabilities of its tokens."""

    def advance(self, search: Any, models: Models, carry: Carry) -> Carry:
        """One round of the loop."""
        return loop.step(search, models, carry)

    def step_bytes(self, vocab_size: int) -> int:
        """About how much memory a round of the loop takes for each row."""
        return vocab_size * footprint.LOGIT_BYTES

    def check_draft(self, given: bool) -> None:
        if self.needs_draft and not given:
            raise ValueError(
                "`SpeculativeSampler` needs a draft model: `draft_model` in "
                "`Generator.compile`, or `draft_next` in a call. Received: neither"
            )

    def seed_words(self, given: Tensor | None) -> Tensor | None:
        """The seed for one call: the `given` one, or else a fresh one.

        `None` if the method draws no random numbers.
        """
        return None
