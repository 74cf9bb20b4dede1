"""Lays out the prompts that may share a batch, in batches of few distinct shapes."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from keras_samplers.decoding import alignment
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.calls.arguments import bucket
from keras_samplers.models import constraint_tables
from keras_samplers.models.prompts import SOURCE_MASK, mask_ends, resize
from keras_samplers.models.request import Request
from keras_samplers.models.runner import Runner, ScheduledBatch
from keras_samplers.models.text import constrained

_DEFAULT_PROMPTS, _DEFAULT_ROWS = 32, 64
_SHORTEST_STATE = 1024  # The search's buffers. One size serves most requests.
_SHORTEST_SOURCE = 32


@dataclasses.dataclass(frozen=True)
class Group:
    """The prompts of a request that may share a batch, and the runner for them."""

    request: Request
    numbers: np.ndarray
    runner: Runner

    @property
    def batch_size(self) -> int:
        fit = _DEFAULT_ROWS // self.runner.config.rows_per_prompt
        return self.request.batch_size or max(min(_DEFAULT_PROMPTS, fit), 1)

    def batches(self) -> Iterator[ScheduledBatch]:
        """Prompts of like limit and length go together, in batches of one size."""
        prompts, numbers = self.request.prompts, self.numbers
        if not prompts.divisible:
            yield self.schedule(numbers, numbers)
            return
        keys = [prompts.lengths[numbers]]
        if SOURCE_MASK in prompts.model_inputs:
            keys.append(mask_ends(prompts.model_inputs[SOURCE_MASK][numbers] > 0))
        # Long answers first, or one that starts last would keep a whole batch going.
        limits = self.request.limits.max_new_tokens[numbers]
        keys.append(-np.frexp(limits)[1])
        replicas = self.request.setup.replicas
        turns = -(-len(numbers) // (self.batch_size * replicas.count))
        parts = np.array_split(
            numbers[np.lexsort(keys)], min(turns * replicas.count, len(numbers))
        )
        size = min(fine_bucket(len(parts[0])), self.batch_size)
        size += -size % replicas.rows
        for part in parts:
            yield self.schedule(part, np.resize(part, size))

    @property
    def pads_left(self) -> bool:
        adapters = self.runner.models.adapters
        return not self.request.prompts.fixed and all(x.pads_left for x in adapters)

    @functools.cached_property
    def refills(self) -> bool:
        """Whether its batches can run continuously."""
        replicas = self.request.setup.replicas
        several = len(self.numbers) > self.batch_size
        return several and self.pads_left and replicas.count == replicas.rows == 1

    @functools.cached_property
    def reach(self) -> int:
        """Where an answer may end that starts beside one which is almost done."""
        limits = self.request.limits.max_new_tokens[self.numbers]
        lengths = self.request.prompts.lengths[self.numbers]
        return int((lengths + limits).max() + limits.max())

    @functools.cached_property
    def _any_constraint(self) -> constrained.Constrained | None:
        own = (self.request.constraints[i] for i in self.numbers)
        return next(filter(None, own), None)

    def schedule(
        self, numbers: np.ndarray, rows: np.ndarray, padding: np.ndarray | None = None
    ) -> ScheduledBatch:
        """`rows` has the prompt of each row, and begins with `numbers`.

        The rest are filler, which has no room. By default the `padding` is such that
        all prompts end together, so that no row waits for a longer one.
        """
        request, models, prompts = (
            self.request,
            self.runner.models,
            self.request.prompts,
        )
        prompts = prompts.take(rows) if prompts.divisible else prompts
        limits = resize(request.limits.max_new_tokens[numbers], len(rows))
        ids, mask, lengths = prompts.token_ids, prompts.mask, prompts.lengths
        model_inputs = prompts.model_inputs
        if padding is None:
            padding = (lengths.max() - lengths) * self.pads_left
        end = ids.shape[1] if prompts.fixed else int((padding + lengths + limits).max())
        if not prompts.fixed:
            # Hidden states are not cheap to keep at full length.
            hidden, context = self.runner.config.needs_hidden, models.context
            needed = self.reach if self.refills else end  # One size, to merge states.
            least = models.adapters[0].shortest if hidden else _SHORTEST_STATE
            size = bucket(max(needed, least))
            size = context if context and needed <= context < size else size
            ids, mask = (alignment.roll(resize(x, size), padding) for x in (ids, mask))
            if model_inputs:
                longest = int(mask_ends(model_inputs[SOURCE_MASK]).max())
                size = bucket(max(longest, _SHORTEST_SOURCE), context)
                model_inputs = {k: resize(x, size) for k, x in model_inputs.items()}
        automaton, starts = request.stop_automata[numbers[0]], padding + lengths
        constraints = [request.constraints[i] for i in rows]
        own, tables = constraint_tables.batch_inputs(constraints, self._any_constraint)
        if self.pads_left:
            own = own | {"padding": padding.astype("int32")}
        if automaton is not None:
            tables = tables | {"StopStrings.transitions": automaton.transitions}
        batch = Batch(
            ids,
            mask,
            own,
            tables,
            model_inputs=model_inputs,
            start=np.int32(starts.min()),
            max_new_tokens=limits,
            stop_ids=request.stop_ids,
            seeds=request.seeds[rows],
            generate_mask=np.arange(ids.shape[1]) >= starts[:, None],
        )
        params = [request.strategies[i].params for i in rows]
        longest, resizable = int(lengths.max()), not prompts.fixed
        return ScheduledBatch(numbers, batch, params, longest, end, padding, resizable)


def fine_bucket(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, ..."""
    smaller = bucket(count) * 3 // 4
    return smaller if count <= smaller else bucket(count)
