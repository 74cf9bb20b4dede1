"""What `Generator` needs from a model, whatever its kind."""

import abc
import math
from collections.abc import Sequence

from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.facts import ModelFacts


class Adapter(ModelFacts, abc.ABC):
    """The facts about a model, and a `LanguageModel` of it for each batch.

    It leaves the model as it is.
    """

    shortest: int = 128
    """The shortest buffer worth a compilation of its own."""
    from_logits: bool = True
    """Whether the model gives logits, and not probabilities."""
    xla_rows: float = math.inf
    """From how many rows on XLA is faster. Never, if it may be unable to compile."""
    pads_left: bool = False
    """Whether padding before a prompt changes nothing."""
    prepares_by_prefill: bool = False
    """Whether `LanguageModel.prepare` runs a prefill, which only a graph can prune."""
    is_fast: bool = False
    """Whether it is on the fast path, where all of a step is our own code."""
    recurrent: bool = False
    """Whether a position that is fed twice counts twice."""
    exact_prefill: bool = True
    """Whether the cache of a padded prompt is that of its tokens, fed one by one."""

    @abc.abstractmethod
    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        """For the first `length` positions of the buffer. It must run no op yet."""

    @abc.abstractmethod
    def row_bytes(self, length: int, config: SearchConfig) -> int:
        """About how much memory the model keeps for a row of this `length`."""

    def prefill_bytes(self, length: int) -> int:
        """And how much more it needs to read a prompt."""
        return 0


def shared_context(adapters: Sequence[Adapter]) -> int | None:
    return min((x.context for x in adapters if x.context), default=None)
