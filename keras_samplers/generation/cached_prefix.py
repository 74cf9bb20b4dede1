"""`CachedPrefix`: a live model's use of a `PromptCache` in one call."""

import functools
import warnings
import weakref
from collections.abc import Callable, MutableMapping
from typing import NamedTuple, Self, cast

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.arguments.host_arrays import pad_rows
from keras_samplers.backend import Mode
from keras_samplers.calls.prompt_cache import PromptCache, warn_that_it_is_ignored
from keras_samplers.datatypes.aliases import Tree
from keras_samplers.datatypes.result import Result
from keras_samplers.decoding.batch import Batch, to_tensors
from keras_samplers.decoding.language_model import Prefix
from keras_samplers.decoding.search.base import DecodeState, SearchConfig
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.prompt_batch import resize

_ONE_ROW = SamplingConfig(rows_per_prompt=1, num_return_sequences=1)
# If a batch's prompts share at least this many tokens that are not cached, it pays to
# prefill these once, in a pass of one row.
_MIN_SHARED_TOKENS = 16
# Each is compiled once for an adapter, whose model keeps the same variables.
_CHECKSUM_FUNCTIONS: MutableMapping[FastAdapter, Callable[[], bytes]]
_CHECKSUM_FUNCTIONS = weakref.WeakKeyDictionary()


class _Entry(NamedTuple):
    """What a `PromptCache` holds: the first sequence of the last batch that ran.

    Attributes:
        adapter: The adapter of the model that ran it. If the model's layers change, it
            gets a new adapter.
        checksum: The checksum of the model's weights at that time.
        token_ids: The tokens of the sequence whose keys and values are cached.
        kv_cache: The KV cache of the whole batch.
        positions: Where the first row of `kv_cache` has each of `token_ids`.
    """

    adapter: "weakref.ref[FastAdapter]"
    checksum: bytes
    token_ids: list[int]
    kv_cache: Tree
    positions: np.ndarray


class CachedPrefix:
    """One call's use of a `PromptCache`.

    For each batch, `prefix` gives the keys and values that its prefill can skip, and
    `keep` stores what it has computed for the next batch or call.

    Args:
        cache: The user's cache. Its count `reused` starts again at 0.
        models: The models that the call runs.
        replicas: The devices or workers that share out the call's batches.
    """

    def __init__(
        self, cache: PromptCache, models: ModelSet, replicas: backend.Replicas
    ) -> None:
        self._cache = cache
        self._models = models
        self._replicas = replicas
        # The other methods are called only if `for_search` finds a `FastAdapter` here.
        self._adapter = cast(FastAdapter, models.adapters[0])
        cache.reused = 0

    def for_search(self, config: SearchConfig) -> Self | None:
        """Returns `self`, or warns and returns `None` if the cache cannot be used."""
        cause = self._models.why_no_prefix(config)
        if cause is None and self._replicas.count > 1:
            cause = "each replica has its own prompts"
        if cause is None:
            return self
        warn_that_it_is_ignored(cause, stacklevel=4)
        return None

    def prefix(self, batch: Batch, mode: Mode, length: int) -> Prefix | None:
        """The keys and values of the tokens that all prompts of `batch` begin with.

        Args:
            batch: The prompts, as NumPy arrays.
            mode: How to run a pass over shared tokens that are not cached yet.
            length: The number of positions that the KV cache must have room for.

        Returns:
            A KV cache of one row, which may hold no token. `None`, with a warning, if
            the batch has images.
        """
        if not self._adapter.serves(batch):
            warnings.warn("The `PromptCache` is ignored with images.", stacklevel=6)
            return None
        shared_ids = _shared_ids(batch)
        entry = self._valid_entry()
        num_cached = common_prefix_length(shared_ids, entry.token_ids) if entry else 0
        if entry and num_cached:
            positions = entry.positions[:num_cached]
            kv_cache = entry.kv_cache.first_row(positions).resize(length)
        else:
            kv_cache = self._adapter.transformer.empty_cache(1, length)
        prefix = Prefix(kv_cache, ops.convert_to_tensor(num_cached, "int32"))
        several_rows = len(batch.token_ids) > 1
        if several_rows and len(shared_ids) - num_cached >= _MIN_SHARED_TOKENS:
            prefix = self._extend(prefix, shared_ids, mode, length)
            num_cached = len(shared_ids)
        self._cache.reused = max(self._cache.reused, num_cached)
        return prefix

    def keep(
        self, batch: Batch, state: DecodeState, result: Result, config: SearchConfig
    ) -> None:
        """Stores the batch's first sequence, as far as the model has been fed it."""
        if not self._adapter.serves(batch):
            return
        if config.reorders:  # Each beam has its own continuation, so keep the prompt.
            end = int(np.flatnonzero(batch.prompt_mask[0])[-1]) + 1
        else:
            end = int(ops.convert_to_numpy(result.lengths)[0, 0])
        # The last token has been chosen, but not yet fed to the model.
        fed_end = min(end, int(state.search.index)) - 1
        positions = np.flatnonzero(batch.prompt_mask[0] | batch.generate_mask[0])
        positions = positions[positions < fed_end]
        self._cache._entry = _Entry(
            adapter=weakref.ref(self._adapter),
            checksum=self._weights_checksum,
            token_ids=ops.convert_to_numpy(result.token_ids)[0, 0, positions].tolist(),
            kv_cache=state.cache,
            positions=positions,
        )

    def _valid_entry(self) -> _Entry | None:
        """What the cache holds, if it comes from this model with these weights."""
        entry = self._cache._entry
        if not isinstance(entry, _Entry) or entry.adapter() is not self._adapter:
            return None
        return entry if entry.checksum == self._weights_checksum else None

    def _extend(
        self, prefix: Prefix, ids: list[int], mode: Mode, length: int
    ) -> Prefix:
        """Extends `prefix` to all of `ids`, by a prefill of one row."""

        def prefill(batch: Batch, prefix: Prefix) -> Tree:
            with self._models.running():
                model = self._adapter.bind(batch.completed(), length, _ONE_ROW)
                return model.prefill_after(prefix)[0]

        # A prefill leaves a prompt's last token to the first step, so add a dummy one.
        ids_and_mask = pad_rows("ids", [[*ids, 0]])
        token_ids, mask = to_tensors([resize(array, length) for array in ids_and_mask])
        batch = Batch(token_ids, mask, params={}, tables={}, model_inputs={})
        program = self._models.programs.get(_ONE_ROW, PromptCache)
        kv_cache = program.run("prefix", mode, prefill, batch, prefix)
        return Prefix(kv_cache, ops.convert_to_tensor(len(ids), "int32"))

    @functools.cached_property
    def _weights_checksum(self) -> bytes:
        """A checksum of the model's weights, which costs about as much as a token."""
        if self._adapter not in _CHECKSUM_FUNCTIONS:
            weights = self._models.target.weights
            _CHECKSUM_FUNCTIONS[self._adapter] = backend.checksum_function(weights)
        return _CHECKSUM_FUNCTIONS[self._adapter]()


def _shared_ids(batch: Batch) -> list[int]:
    """The longest prefix that all the prompts share, without any prompt's last token.

    The last token must be read in any case, since it gives the first logits.
    """
    rows = zip(batch.token_ids, batch.prompt_mask, strict=True)
    prompts = [ids[mask].tolist()[:-1] for ids, mask in rows]
    return prompts[0][: common_prefix_length(*prompts)]
