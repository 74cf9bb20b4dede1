"""Runs a batch in stages, so that the models' cost follows the tokens really there.

The search's own state is cheap, and has the full length from the start. The models
see a part of it that doubles when it is full. Shapes come from short lists, which
bounds the compilations whatever the prompts and limits.
"""

import time
from collections.abc import Iterator

import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.backend import Mode
from keras_samplers.decoding.arguments import bucket
from keras_samplers.decoding.loop import Carry
from keras_samplers.decoding.result import Result, map_fields
from keras_samplers.models.adapter import Binding
from keras_samplers.models.batching import Part
from keras_samplers.models.engine import Batch, Engine

# Primes, so that no other axis of a cache has their size: that is how those which
# follow the buffer's length are told apart, in any model's layout.
_PREFILL_LENGTHS = (37, 131, 521, 2053, 4099, 8209, 16411, 32771, 65537, 131101)
_HEADROOM = 32  # A stage with less room than this is not worth compiling.
_ALL_ROUNDS = 2**30
# Leaving and entering a compiled loop costs some milliseconds, so a stream runs as many
# rounds at a time as no reader would notice.
_BURST_SECONDS, _BURST_ROUNDS = 0.1, 5


class Runner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._prefill = backend.Compiled(self._prefill_program)
        self._advance = backend.Compiled(self._advance_program)

    def plan(self, part: Part, mode: Mode | None) -> tuple[Mode, int, bool]:
        """The mode, the length to prefill, and whether more stages follow.

        Raises if the first stage cannot fit in memory.
        """
        mode = backend.effective_mode(mode or self._auto_mode(part.batch))
        count, size = part.batch.kept.shape
        # Such a model would run a whole prefill for each stage.
        one_stage = mode is Mode.EAGER and not all(
            x.lazy for x in self._engine.adapters
        )
        length = size
        if part.resizable and one_stage:
            length = min(part.end, size)
        elif part.resizable:
            length = min(n for n in (*_PREFILL_LENGTHS, size) if n >= part.longest)
        grows = length < size and not one_stage
        first = max(length, self._stage_length(part, part.longest) if grows else 0)
        self._engine.check_memory(count, size, first, length)
        return mode, length, grows

    def stages(
        self, part: Part, mode: Mode | None, detailed: bool, live: bool = False
    ) -> Iterator[Result]:
        """The result as arrays after each stage, or if `live`, every few tokens."""
        mode, length, grows = self.plan(part, mode)
        batch, (count, size) = part.batch, part.batch.kept.shape
        bindings = self._engine.bind(batch, length) if mode is Mode.EAGER else None
        carry = self._prefill(mode, batch, length, detailed, bindings)
        axes = _axes_of_size(length, (carry.cache, carry.draft_cache))
        index, running = part.longest, True
        rounds = 1 if live else _ALL_ROUNDS
        paced = live and mode is not Mode.EAGER and not self._engine.method.speculates
        needed = 0
        while running:
            if grows and index > needed:
                needed = self._stage_length(part, index)
                self._engine.check_memory(count, size, needed, 0)
                carry, length = _resize(carry, axes, needed), needed
                bindings = bindings and self._engine.bind(batch, length)
            budget, began = ops.convert_to_tensor(rounds, "int32"), time.perf_counter()
            carry, result, running = self._advance(
                mode, batch, carry, budget, length, detailed, bindings
            )
            index, running = int(carry.state.index), bool(running)
            if paced:
                fit = int(rounds * _BURST_SECONDS / (time.perf_counter() - began))
                rounds = min(max(fit, 1), _BURST_ROUNDS)
            yield part.realign(map_fields(ops.convert_to_numpy, result))

    def _stage_length(self, part: Part, index: int) -> int:
        shortest = max(adapter.shortest for adapter in self._engine.adapters)
        wanted = max(min(index + _HEADROOM, part.end), shortest)
        return bucket(wanted, part.batch.kept.shape[1])

    def _prefill_program(
        self, batch: Batch, length: int, detailed: bool, bindings: list[Binding] | None
    ) -> Carry:
        return self._engine.prefill(
            batch, bindings or self._engine.bind(batch, length), detailed
        )

    def _advance_program(
        self,
        batch: Batch,
        carry: Carry,
        rounds: Tensor,
        length: int,
        detailed: bool,
        bindings: list[Binding] | None,
    ) -> tuple[Carry, Result, Tensor]:
        engine = self._engine
        bindings = bindings or engine.bind(batch, length)
        carry = engine.advance(batch, bindings, carry, length, detailed, rounds)
        return carry, *engine.report(batch, carry, detailed)

    def _auto_mode(self, batch: Batch) -> Mode:
        method, adapters = self._engine.method, self._engine.adapters
        pays = batch.kept.shape[0] * method.width >= max(x.xla_rows for x in adapters)
        return Mode.XLA if pays and not method.runs_user_code else Mode.GRAPH


def _axes_of_size(size: int, caches: Tree) -> list[np.ndarray]:
    shapes = (() if x is None else tuple(x.shape) for x in tree.flatten(caches))
    return [np.flatnonzero(np.array(shape[1:]) == size) + 1 for shape in shapes]


def _resize(carry: Carry, axes: list[np.ndarray], length: int) -> Carry:
    caches = carry.cache, carry.draft_cache
    leaves = tree.flatten(caches)
    for i, own in enumerate(axes):
        for axis in own:
            x, widths = leaves[i], [[0, 0]] * len(leaves[i].shape)
            widths[axis] = [0, max(length - x.shape[axis], 0)]
            leaves[i] = ops.pad(x[(slice(None),) * axis + (slice(length),)], widths)
    cache, draft_cache = tree.pack_sequence_as(caches, leaves)
    return carry._replace(cache=cache, draft_cache=draft_cache)
