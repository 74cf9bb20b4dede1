"""`Strategy`: a sampler as the engine's callers see it."""

import dataclasses
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops
from keras.random import SeedGenerator

from keras_samplers import backend
from keras_samplers._checks import complaint
from keras_samplers._keywords import KEYWORDS
from keras_samplers._typing import Tensor
from keras_samplers.backend import Mode
from keras_samplers.decoding.calls import arguments
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.logits.chain import processor_params
from keras_samplers.logits.params import Layout, Params, layout_of, stack
from keras_samplers.logits.processors import token_automaton

# Reading and advancing a seed state are two ops, and samplers may share one.
_SEED_LOCK = threading.RLock()


class Strategy:
    """A sampler, split into what a program is compiled for and what it is given.

    Args:
        config: The algorithm, and the settings that shape its program.
        params: The algorithm's own numbers.
        settings: The sampler's value for each of `KEYWORDS`.
        mode: What the sampler's flags ask for; `None` for "auto".
        seed_generator: Gives the seed of a call that has none. `None` if samplers of
            this class never draw.

    Attributes:
        params: All numbers and lists, the processors' included.
        layout: That of a program for this sampler alone.
        shared_layout: That of a program which like samplers can use too.
        token_table: That of a constraint among its processors, which is an input.
        structure: Equal for samplers that may share a program.
    """

    def __init__(
        self,
        config: SearchConfig,
        params: Params,
        settings: Mapping[str, Any],
        mode: Mode | None,
        seed_generator: SeedGenerator | None = None,
    ) -> None:
        bound = [x._token_table for x in config.processors if x._token_table]
        self.token_table = bound[0] if bound else None
        others = tuple(x for x in config.processors if not x._token_table)
        self.config = dataclasses.replace(config, processors=others)
        self.mode, self._settings = mode, settings
        self.params = params | processor_params(settings)
        self.layout = layout_of(self.params, shared=False)
        self.shared_layout = layout_of(self.params, shared=True)
        self.structure = frozenset(
            name for name, x in params.items() if getattr(x, "structural", False)
        )
        self._seed_generator = seed_generator
        self._largest_ids = {
            name: max(ids)
            for name, keyword in KEYWORDS.items()
            if settings[name] is not None
            and (ids := keyword.kind.token_ids(settings[name]))
        }
        self._tensors: tuple[Layout, dict[str, Any]] | None = None

    def check_ids(self, vocab_size: int) -> None:
        for name, largest in self._largest_ids.items():
            if largest >= vocab_size:
                expected = f"made of ids below the vocabulary size, {vocab_size}"
                found = complaint(name, expected, self._settings[name])
                raise ValueError(f"{found}, with the id {largest}")

    def check_draft(self, given: bool) -> None:
        if self.config.needs_draft and not given:
            raise ValueError(
                "`SpeculativeSampler` needs a draft model: `draft_model` in "
                "`Generator.compile`, or `draft_next` in a call. Received: neither"
            )

    def tensors(self, layout: Layout | None = None) -> dict[str, Any]:
        """`Batch.params` of one row, for a shared program's `layout` or for its own."""
        if layout is None:  # Maybe in a trace, whose tensors must not outlive it.
            return arguments.tensors(stack([self.params], self.layout), keep=int)
        if (kept := self._tensors) is None or kept[0] is not layout:
            kept = layout, arguments.tensors(stack([self.params], layout), keep=int)
            self._tensors = kept
        return kept[1]

    def tables(self, shared: bool) -> dict[str, Tensor]:
        """`Batch.tables`, for a `shared` program or for its own."""
        if self.token_table is None:
            return {}
        return token_automaton.joined((self.token_table,), shared)[0]

    def check_seed(self, seed: Any) -> None:
        if seed is not None and self.config.hook is not None:
            raise ValueError(
                "A sampler that overrides `get_next_token` owns its randomness, so a "
                f"call takes no seed. Received: seed={seed}"
            )

    def seed_words(self, seed: Any, batch_size: int | None) -> Tensor | None:
        """int32 `[2]` or `[B, 2]`: a call's `seed`, or else a fresh one.

        `None` if samplers of this class never draw.
        """
        self.check_seed(seed)
        words = arguments.seed_words(seed, batch_size)
        if self._seed_generator is None:
            return None
        if words is not None:
            return words
        if "greedy" in self.layout:  # It leaves the seed state alone.
            return ops.convert_to_tensor(np.zeros(2, "int32"))
        with _SEED_LOCK:
            return ops.cast(backend.next_seed(self._seed_generator), "int32")
