"""What `Generator` needs from a model, whatever its kind."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_samplers._checks import complaint
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.prompts import Prompts


class Adapter(abc.ABC):
    """The facts about a model, and a `LanguageModel` of it for each batch.

    It leaves the model as it is.
    """

    vocab_size: int
    context: int | None = None
    """The longest sequence that the model can take."""
    shortest: int = 128
    """The shortest buffer worth a compilation of its own."""
    seq2seq: bool = False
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

    @property
    def longest_context(self) -> int | None:
        """For an ensemble, that of the member that can take the most."""
        return self.context

    @abc.abstractmethod
    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        """For the first `length` positions of the buffer. It must run no op yet."""

    @abc.abstractmethod
    def row_bytes(self, length: int, config: SearchConfig) -> int:
        """About how much memory the model keeps for a row of this `length`."""

    def prefill_bytes(self, length: int) -> int:
        """And how much more it needs to read a prompt."""
        return 0

    @property
    def buffer_keys(self) -> tuple[str, str]:
        """What the model's input dicts call the token buffer and its mask."""
        prefix = "decoder_" if self.seq2seq else ""
        return f"{prefix}token_ids", f"{prefix}padding_mask"

    def read_dict(self, arrays: dict[str, np.ndarray]) -> Prompts:
        """Prompts from a dict in KerasHub's layout."""
        model_inputs = dict(arrays)
        ids, mask = (_matrix(model_inputs, key) for key in self.buffer_keys)
        if ids.shape != mask.shape:
            raise ValueError(
                "The token ids and their padding mask must have one shape. "
                f"Received: shapes={ids.shape} and {mask.shape}"
            )
        return Prompts(ids.astype("int32"), mask.astype(bool), model_inputs, fixed=True)

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: Prompts | None
    ) -> dict[str, np.ndarray]:
        """The model's own layout for sequences `[B, N, T]` that continue `prompts`."""
        return dict(zip(self.buffer_keys, (ids, mask), strict=True))


def shared_context(adapters: Sequence[Adapter]) -> int | None:
    return min((x.context for x in adapters if x.context), default=None)


def _matrix(arrays: dict[str, Any], key: str) -> np.ndarray:
    if key not in arrays:
        raise ValueError(complaint("inputs", f"a dict with {key!r}", sorted(arrays)))
    x = arrays.pop(key)
    if x.ndim != 2:
        raise ValueError(
            f"`{key}` must have the shape `[batch, length]`. "
            f"Received: {key}.shape={x.shape}"
        )
    return x
