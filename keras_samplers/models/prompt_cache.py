"""`PromptCache`: keeps a KV cache from one call to the next."""

import functools
import warnings
import weakref
from typing import Any, NamedTuple, Self

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._answers import shared_length
from keras_samplers._arrays import pad_rows
from keras_samplers._typing import Tensor
from keras_samplers.backend import Mode
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.calls.arguments import tensors
from keras_samplers.decoding.language_model import Prefix
from keras_samplers.decoding.result import Result
from keras_samplers.decoding.search.base import DecodeState, SearchConfig
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.models.prompts import resize

_ONE_ROW = SamplingConfig(rows_per_prompt=1, num_return_sequences=1)
_WORTH_A_PASS = 16  # Tokens that a batch shares, from which one row reads them for all.


class _Entry(NamedTuple):
    adapter: "weakref.ref[FastAdapter]"  # A change of layers makes a new one.
    checksum: bytes  # Of the weights.
    token_ids: list[int]
    cache: Any  # The whole batch's.
    places: np.ndarray  # Where its first row has `token_ids`.


class PromptCache:
    """Keeps the keys and values of the last call, so that the next need not read them.

    Pass it as `cache` to `generate`, `decode` or `stream`. The next call reads only
    what follows the longest beginning that its prompts share with the last call's first
    sequence, as the next turn of a conversation does. What the prompts of a batch
    share is read once. The results are those of a call without it.

    What it holds is dropped if it comes from another model, or if the model's layers
    or weights have changed. A model that cannot use it ignores it, with a warning.

    Attributes:
        reused: How many tokens of a prompt the last call did not read again.

    Example:

    >>> cache = ks.PromptCache()
    >>> cache.reused
    0
    """

    def __init__(self) -> None:
        self.reused = 0
        self._entry: _Entry | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PromptCache, ()  # What it holds is of no use in another process.


class Reuse:
    """One call's use of a `PromptCache`."""

    def __init__(
        self, cache: PromptCache, models: ModelSet, replicas: backend.Replicas
    ) -> None:
        self._cache, self._models, self._replicas = cache, models, replicas
        self._adapter: Any = models.adapters[0]
        cache.reused = 0

    def for_search(self, config: SearchConfig) -> Self | None:
        """`None`, with a warning, if the cache cannot serve."""
        if not isinstance(self._adapter, FastAdapter):
            cause = f"{type(self._models.target).__name__} is not on the fast path"
        elif self._adapter.seq2seq:
            cause = "a decoder's keys and values depend on its whole source"
        elif config.needs_hidden:
            cause = f"{config.name} needs the hidden states of the whole prompt"
        elif self._replicas.count > 1:
            cause = "each replica has its own prompts"
        else:
            return self
        warnings.warn(f"The `PromptCache` is ignored, since {cause}.", stacklevel=5)
        return None

    def prefix(self, batch: Batch, mode: Mode, length: int) -> Prefix | None:
        """What `batch`, which is of arrays, need not read. It may be no token."""
        if not self._adapter.serves(batch):
            warnings.warn("The `PromptCache` is ignored with images.", stacklevel=6)
            return None
        rows = zip(batch.token_ids, batch.prompt_mask, strict=True)
        prompts = list({tuple(ids[mask].tolist()): None for ids, mask in rows})
        # The last token is read in any case, since it gives the first logits.
        shared = list(prompts[0][: shared_length(*(ids[:-1] for ids in prompts))])
        entry, known = self._cache._entry, 0
        if (
            entry
            and entry.adapter() is self._adapter
            and entry.checksum == self._checksum
        ):
            known = shared_length(shared, entry.token_ids)
        if entry and known:
            cache = entry.cache.first_row(entry.places[:known]).resize(length)
        else:
            cache = self._adapter.model.empty_cache(1, length)
        prefix = Prefix(cache, ops.convert_to_tensor(known, "int32"))
        if len(batch.token_ids) > 1 and len(shared) - known >= _WORTH_A_PASS:
            prefix, known = self._read(shared, prefix, mode, length), len(shared)
        self._cache.reused = max(self._cache.reused, known)
        return prefix

    def keep(
        self, batch: Batch, state: DecodeState, result: Result, config: SearchConfig
    ) -> None:
        """Notes the first sequence, as far as the model has been fed it."""
        if not self._adapter.serves(batch):
            return
        places = np.flatnonzero(batch.prompt_mask[0] | batch.generate_mask[0])
        end = int(ops.convert_to_numpy(result.lengths)[0, 0])
        if config.reorders:  # Each beam has its own continuation.
            end = int(np.flatnonzero(batch.prompt_mask[0])[-1]) + 1
        places = places[places < min(end, int(state.search.index)) - 1]
        ids = ops.convert_to_numpy(result.token_ids)[0, 0, places].tolist()
        owner = weakref.ref(self._adapter)
        self._cache._entry = _Entry(owner, self._checksum, ids, state.cache, places)

    def _read(self, ids: list[int], prefix: Prefix, mode: Mode, length: int) -> Prefix:
        """`prefix`, extended to `ids` by one row."""

        def read(batch: Batch, prefix: Prefix) -> Any:
            with self._models.running():
                model = self._adapter.bind(batch.completed(), length, _ONE_ROW)
                return model.prefill_after(prefix)[0]

        # With a token more, since a prefill leaves the last to the first step.
        arrays = pad_rows("ids", [[*ids, 0]])
        buffer, mask = tensors([resize(x, length) for x in arrays])
        batch = Batch(buffer, mask, {}, {}, {})
        program = self._models.programs.get(_ONE_ROW, PromptCache)
        cache = program.run("prefix", mode, read, batch, prefix)
        return Prefix(cache, ops.convert_to_tensor(len(ids), "int32"))

    @functools.cached_property
    def _checksum(self) -> bytes:
        """Shows any change of the weights, for about the cost of one token."""
        program = self._models.programs.get(_ONE_ROW, PromptCache)
        weights = self._models.target.weights

        def checksum() -> Tensor:
            return ops.stack([_checksum(ops.convert_to_tensor(x)) for x in weights])

        return ops.convert_to_numpy(
            program.run("checksum", Mode.GRAPH, checksum)
        ).tobytes()


def _checksum(x: Tensor) -> Tensor:
    """A sum in which each row has a weight of its own, so that their order counts."""
    x = ops.reshape(x, (-1, x.shape[-1] if len(x.shape) else 1))
    rows = ops.cast(ops.sum(x, axis=1), "float32")
    return ops.sum(rows * ops.cos(ops.arange(x.shape[0], dtype="float32")))
