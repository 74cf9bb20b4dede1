"""`CachedState`: an exported file's use of a `PromptCache` in one call."""

import warnings
from typing import NamedTuple

import numpy as np

from keras_samplers.calls import prompt_cache
from keras_samplers.calls.prompt_cache import PromptCache
from keras_samplers.litert.runtime.manifest import Manifest
from keras_samplers.litert.runtime.runtimes import Arrays, Runtime, state_of

_USER_LEVEL = 4  # The `stacklevel` of the line that called `generate`.


class _Entry(NamedTuple):
    """What a `PromptCache` holds: the state of the last batch's first prompt."""

    file_id: int
    state: Arrays


class CachedState:
    """Starts each batch from the state that the cache holds, and keeps the new one.

    Args:
        cache: The user's cache.
        manifest: That of a file with a prompt cache.
    """

    def __init__(self, cache: PromptCache, manifest: Manifest) -> None:
        assert manifest.prompt_cache is not None
        self._cache = cache
        self._default_batch_size = manifest.batch_size or 1
        self._file_id = manifest.prompt_cache["file_id"]
        self._reused_name = manifest.prompt_cache["reused"]

    @classmethod
    def for_call(cls, cache: object, manifest: Manifest) -> "CachedState | None":
        """Checks the argument `cache`. Returns `None` if the call goes without one."""
        cache = prompt_cache.checked(cache)
        if cache is None:
            return None
        cache.reused = 0
        if manifest.prompt_cache is None:
            cause = "the file was exported without `prompt_cache=True`"
            prompt_cache.warn_that_it_is_ignored(cause, _USER_LEVEL)
            return None
        cached_state = cls(cache, manifest)
        if cache._entry is not None and cached_state._earlier_state() is None:
            warnings.warn(
                "The `PromptCache` holds the state of another file or model, so this "
                "call drops that and reads its whole prompt.",
                stacklevel=_USER_LEVEL,
            )
            cache._entry = None
        return cached_state

    def extend(self, runtime: Runtime, inputs: Arrays) -> Arrays:
        """Calls `extend` with the file's `inputs`, and returns its outputs.

        Even the first call does so, since a signature is slow to start once.
        """
        earlier = self._earlier_state() or _first_prompt(
            runtime.blank_state(), self._default_batch_size
        )
        if (batch_size := len(inputs["token_ids"])) > 1:
            earlier = {
                name: np.concatenate([array] * batch_size) if array.ndim else array
                for name, array in earlier.items()
            }
        outputs = runtime.run("extend", **inputs, **earlier)
        reused = int(outputs[self._reused_name][0])
        self._cache.reused = max(self._cache.reused, reused)
        return outputs

    def keep(self, outputs: Arrays) -> None:
        """Stores the state among the `outputs` of a step."""
        state = _first_prompt(state_of(outputs), len(outputs["token_ids"]))
        self._cache._entry = _Entry(self._file_id, state)

    def _earlier_state(self) -> Arrays | None:
        entry = self._cache._entry
        if isinstance(entry, _Entry) and entry.file_id == self._file_id:
            return entry.state
        return None


def _first_prompt(state: Arrays, batch_size: int) -> Arrays:
    """The rows of a batch's state that belong to its first prompt."""
    if batch_size == 1:
        return state
    return {
        name: array[: len(array) // batch_size].copy() if array.ndim else array
        for name, array in state.items()
    }
