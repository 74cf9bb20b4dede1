"""What `Generator` needs from a model, whatever its kind."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.model import Stepper
from keras_samplers.decoding.task import Task
from keras_samplers.models.prompts import Prompts


class Fan(NamedTuple):
    """How a prompt becomes several rows."""

    width: int
    reorders: bool  # Whether its rows take each other's place, as beams do.
    together: bool  # Whether one call of the model takes them all.


class Binding(NamedTuple):
    """A model with its prompts. A program pays only for the part that it calls."""

    # The cache for all rows, and the prompts' hidden states `[B, length, width]`.
    prefill: Callable[[], tuple[Tree, Tensor | None]]
    stepper: Callable[[], Stepper]


class Adapter(abc.ABC):
    """Turns a model into pure functions, and leaves the model as it is."""

    vocab_size: int
    context: int | None = None
    """The longest sequence that the model can take."""
    shortest: int = 128
    """The shortest buffer worth a compilation of its own."""
    seq2seq: bool = False
    xla_rows: float = math.inf
    """From how many rows on XLA is faster. Never, if it may be unable to compile."""
    pads_left: bool = False
    """Whether padding before a prompt changes nothing."""
    lazy: bool = True
    """Whether eager code can have a stepper without running a prefill."""
    recurrent: bool = False
    """Whether a position that is fed twice counts twice."""

    @abc.abstractmethod
    def bind(
        self, task: Task, extras: dict[str, Tensor], length: int, fan: Fan
    ) -> Binding:
        """For the first `length` positions of the buffer, which hold the prompts.

        `extras` are those of `Prompts`, as tensors. Any axis of the cache that follows
        `length` must stay valid when it is padded with zeros, or cut after the prompts.
        """

    @abc.abstractmethod
    def row_bytes(self, length: int, fan: Fan) -> int:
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
        extras = dict(arrays)
        ids, mask = (_matrix(extras, key) for key in self.buffer_keys)
        if ids.shape != mask.shape:
            raise ValueError(
                "The token ids and their padding mask must have one shape. "
                f"Received: shapes={ids.shape} and {mask.shape}"
            )
        return Prompts(ids.astype("int32"), mask.astype(bool), extras, fixed=True)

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
