"""`Adapter`: what `Generator` needs from a model, whatever its kind."""

import abc
import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.decoding.tensor_checks import dtype_of
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_batch import PromptBatch


class Adapter(ModelFacts, abc.ABC):
    """States the facts about a model, and makes a `LanguageModel` of it for a batch.

    An adapter never changes its model.
    """

    min_buffer_length: int = 128
    """The shortest buffer that is worth a compilation of its own."""
    from_logits: bool = True
    """Whether the model returns logits, and not probabilities."""
    num_input_only_tokens: int = 0
    """How many ids at the end of the vocabulary the model reads, but never predicts."""
    min_rows_for_xla: float = math.inf
    """The fewest rows for which XLA is faster. Infinite if XLA may fail to compile."""
    allows_left_padding: bool = False
    """Whether padding before a prompt leaves the results unchanged."""
    prepares_by_prefill: bool = False
    """Whether `LanguageModel.prepare` runs a prefill, which only a graph can prune."""
    is_fast: bool = False
    """Whether the model is on the fast path, where a whole step is our own code."""
    reads_whole_buffer: bool = False
    """Whether each call gives the logits of all positions, as without a cache."""
    recurrent: bool = False
    """Whether the cache is a running state: a position fed twice counts twice."""
    compute_dtype: str = "float32"
    """The dtype of the model's activations."""
    processor_tables: Mapping[str, Tensor] = MappingProxyType({})
    """The `Batch.tables` of the processors that the model needs under any sampler."""

    def complete_prompts(self, batch: Batch) -> Batch:
        """Fills in any tokens of the prompts that the model itself must choose.

        It runs in the program that reads the prompts, before `bind`.
        """
        return batch

    @abc.abstractmethod
    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        """Returns the model for the first `length` positions of the batch's buffer.

        It must not run any op yet.
        """

    @abc.abstractmethod
    def row_bytes(self, length: int, config: SearchConfig) -> int:
        """Estimates the memory that the model holds for one row of this length."""

    def prefills_exactly(self, batch: Batch, config: SearchConfig) -> bool:
        """Whether, given dynamic shapes, its prefill costs only what the prompts need.

        For that prefill, `bind` also takes a tensor as its `length`.
        """
        return False

    def packed_kernels(self, batch: Batch) -> Tree:
        """Returns a copy of weights for `LanguageModel.use_packed`, or `None`."""
        return None

    def prefill_bytes(self, length: int) -> int:
        """Estimates the extra memory that it needs to read a prompt of this length."""
        return 0

    def read_dict(self, arrays: dict[str, np.ndarray]) -> PromptBatch:
        """Raises if the model would read a prompt's padding as tokens."""
        prompts = self.parse_dict(arrays)
        has_gaps = prompts.mask.sum(axis=1) < prompts.lengths
        if has_gaps.any() and not self.skips_padding(prompts):
            raise ValueError(
                "This model would read padding before a prompt's end as tokens. Pad on "
                f"the right, or give lists of ids. Received: `{self.buffer_keys[1]}` "
                f"with a gap in row {has_gaps.argmax()}"
            )
        return prompts

    def parse_dict(self, arrays: dict[str, np.ndarray]) -> PromptBatch:
        """Finds the prompts and the model's other inputs, for `read_dict`."""
        return super().read_dict(arrays)

    def skips_padding(self, prompts: PromptBatch) -> bool:
        """Whether the model heeds the mask of an input dict before a prompt's end."""
        return self.allows_left_padding

    def checked_logits(self, logits: Tensor) -> Tensor:
        """Casts logits `[..., V]` to float32, and marks an overflow of float16.

        A sampler would take a token whose logit is `+inf`, or choose among those that
        are not NaN. So all the logits of such a position become NaN, which ends its row
        with `NO_TOKEN`. It also adds the input-only tokens, as impossible ones.
        """
        dtypes = self.compute_dtype, dtype_of(logits)
        logits = backend.cast(logits, "float32")
        if self.num_input_only_tokens:
            widths = [[0, 0] for _ in logits.shape]
            widths[-1][1] = self.num_input_only_tokens
            impossible = -np.inf if self.from_logits else 0.0
            logits = ops.pad(logits, widths, constant_values=impossible)
        if "float16" not in dtypes:
            return logits
        # `-inf` is a ban, and no overflow. A sum propagates NaN in every runtime.
        is_sound = ops.sum(logits, axis=-1, keepdims=True) < np.inf
        return ops.where(is_sound, logits, np.nan)


def shortest_context(adapters: Sequence[Adapter]) -> int | None:
    """Returns the longest sequence that all the models can take, if any has a limit."""
    contexts = [adapter.context for adapter in adapters if adapter.context]
    return min(contexts, default=None)
