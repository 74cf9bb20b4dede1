"""`Strategy`: a sampler in the form that the engine's callers use."""

import dataclasses
import threading
from collections.abc import Mapping

import numpy as np
from keras import ops
from keras.random import SeedGenerator

from keras_samplers import backend
from keras_samplers.arguments.checks import complaint
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import call_arguments
from keras_samplers.decoding.batch import to_tensors
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.logits.params import Layout, Params, layout_of, stack
from keras_samplers.logits.processors import token_automaton
from keras_samplers.logits.processors.registry import processor_params
from keras_samplers.settings.table import PROCESSOR_SETTINGS

# Reading and advancing a seed state are two ops, and samplers may share one state.
_SEED_LOCK = threading.RLock()


class Strategy:
    """A sampler, split into what a program is compiled for and what it takes as input.

    Args:
        config: The algorithm, and the settings that shape its program.
        params: The algorithm's numeric settings, such as the temperature.
        settings: The sampler's value for each of `PROCESSOR_SETTINGS`.
        mode: The mode that the sampler's flags ask for, or `None` for "auto".
        seed_generator: Gives the seed of a call that has none. `None` if samplers of
            this class never draw.

    Attributes:
        config: The `config` argument, without any constraint among its processors.
        token_table: The table of that constraint, which is an input of the program.
        params: All numeric and list settings, including those of the processors.
        layout: The exact layout of `params`, for a program that only this sampler uses.
        shared_layout: A roomier layout, for a program that similar samplers share.
        structure: The names of the structural params. Samplers share a program only if
            these are equal.
    """

    def __init__(
        self,
        config: SearchConfig,
        params: Params,
        settings: Mapping[str, object],
        mode: Mode | None,
        seed_generator: SeedGenerator | None = None,
    ) -> None:
        tables = [item._token_table for item in config.processors if item._token_table]
        self.token_table = tables[0] if tables else None
        processors = tuple(item for item in config.processors if not item._token_table)
        self.config = dataclasses.replace(config, processors=processors)
        self.mode = mode
        self.params = params | processor_params(settings)
        self.layout = layout_of(self.params, shared=False)
        self.shared_layout = layout_of(self.params, shared=True)
        self.structure = frozenset(
            name
            for name, param in params.items()
            if getattr(param, "structural", False)
        )
        self._settings = settings
        self._seed_generator = seed_generator
        self._largest_ids = {
            name: max(ids)
            for name, row in PROCESSOR_SETTINGS.items()
            if settings[name] is not None
            and (ids := row.kind.token_ids(settings[name]))
        }
        self._last_tensors: tuple[Layout, dict[str, Tensor | int]] | None = None

    def check_ids(self, vocab_size: int) -> None:
        """Raises if a setting names a token id that is outside the vocabulary."""
        for name, largest in self._largest_ids.items():
            if largest >= vocab_size:
                expected = f"made of ids below the vocabulary size, {vocab_size}"
                message = complaint(name, expected, self._settings[name])
                raise ValueError(f"{message}, with the id {largest}")

    def check_draft(self, has_draft: bool) -> None:
        """Raises if the algorithm needs a draft model and the call has none."""
        if self.config.needs_draft and not has_draft:
            raise ValueError(
                "`SpeculativeSampler` needs a draft model: `draft_model` in "
                "`Generator.compile`, or `draft_next` in a call. Received: neither"
            )

    def tensors(self, layout: Layout | None = None) -> dict[str, Tensor | int]:
        """Returns `Batch.params` with one row.

        Args:
            layout: The layout of a shared program. By default, the exact one.
        """
        if layout is None:
            # This may run inside a trace, whose tensors must not be cached.
            return to_tensors(stack([self.params], self.layout), keep=int)
        cached = self._last_tensors
        if cached is None or cached[0] is not layout:
            cached = layout, to_tensors(stack([self.params], layout), keep=int)
            self._last_tensors = cached
        return cached[1]

    def tables(self, shared: bool) -> dict[str, Tensor]:
        """Returns `Batch.tables`, rounded up in size if the program is `shared`."""
        if self.token_table is None:
            return {}
        return token_automaton.join_tables((self.token_table,), shared)[0]

    def check_seed(self, seed: object) -> None:
        """Raises if a call passes a seed to a sampler that could not use it."""
        if seed is not None and self.config.hook is not None:
            raise ValueError(
                "A sampler that overrides `get_next_token` owns its randomness, so a "
                f"call takes no seed. Received: seed={seed}"
            )

    def seed_words(self, seed: object, batch_size: int | None) -> Tensor | None:
        """Returns the call's `seed`, or else a fresh one, as int32 `[2]` or `[B, 2]`.

        Returns `None` if samplers of this class never draw.
        """
        self.check_seed(seed)
        words = call_arguments.seed_words(seed, batch_size)
        if self._seed_generator is None:
            return None
        if words is not None:
            return words
        if "greedy" in self.layout:  # Temperature 0 leaves the seed state alone.
            return ops.convert_to_tensor(np.zeros(2, "int32"))
        with _SEED_LOCK:
            return ops.cast(backend.next_seed(self._seed_generator), "int32")
