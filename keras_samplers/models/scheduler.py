"""Splits a request into batches of few distinct shapes, and runs them."""

import collections
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_samplers.backend import Mode
from keras_samplers.decoding import alignment
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.calls.arguments import bucket
from keras_samplers.decoding.programs import config_key
from keras_samplers.decoding.result import Result
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.logits.params import union
from keras_samplers.models import results
from keras_samplers.models.prompt_cache import Reuse
from keras_samplers.models.prompts import SOURCE_MASK, Prompts, mask_ends, resize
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
        """Prompts of like length go together, in batches of one size."""
        prompts, numbers = self.request.prompts, self.numbers
        if not prompts.divisible:
            yield self._schedule(numbers, numbers, prompts)
            return
        keys = [prompts.lengths[numbers]]
        if SOURCE_MASK in prompts.model_inputs:
            keys.append(mask_ends(prompts.model_inputs[SOURCE_MASK][numbers] > 0))
        replicas = self.request.setup.replicas
        turns = -(-len(numbers) // (self.batch_size * replicas.count))
        parts = np.array_split(
            numbers[np.lexsort(keys)], min(turns * replicas.count, len(numbers))
        )
        size = min(_row_bucket(len(parts[0])), self.batch_size)
        size += -size % replicas.rows
        for part in parts:
            rows = np.resize(part, size)
            yield self._schedule(part, rows, prompts.take(rows))

    def _schedule(
        self, numbers: np.ndarray, rows: np.ndarray, prompts: Prompts
    ) -> ScheduledBatch:
        """`rows` are `numbers`, repeated to fill the batch. The filler has no room."""
        request, models = self.request, self.runner.models
        limits = resize(request.limits.max_new_tokens[numbers], len(rows))
        ids, mask, lengths = prompts.token_ids, prompts.mask, prompts.lengths
        padding, model_inputs = np.zeros_like(lengths), prompts.model_inputs
        if not prompts.fixed and all(x.pads_left for x in models.adapters):
            padding = lengths.max() - lengths  # So that no row waits for a longer one.
        end = ids.shape[1] if prompts.fixed else int((padding + lengths + limits).max())
        if not prompts.fixed:
            # Hidden states are not cheap to keep at full length.
            hidden, context = self.runner.config.needs_hidden, models.context
            size = bucket(
                max(end, models.adapters[0].shortest if hidden else _SHORTEST_STATE)
            )
            size = context if context and end <= context < size else size
            ids, mask = (alignment.roll(resize(x, size), padding) for x in (ids, mask))
            if model_inputs:
                longest = int(mask_ends(model_inputs[SOURCE_MASK]).max())
                size = bucket(max(longest, _SHORTEST_SOURCE), context)
                model_inputs = {k: resize(x, size) for k, x in model_inputs.items()}
        automaton, starts = request.stop_automata[numbers[0]], padding + lengths
        own, tables = constrained.batch_inputs([request.constraints[i] for i in rows])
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


def _row_bucket(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, ..."""
    smaller = bucket(count) * 3 // 4
    return smaller if count <= smaller else bucket(count)


def groups(request: Request, with_log_probs: bool) -> list[Group]:
    """Prompts go together if their samplers have one config, mode and stop strings."""
    setup, too_long = request.setup, _too_long_for_the_draft(request)
    members: dict[Any, list[int]] = collections.defaultdict(list)
    searches: dict[Any, tuple[SearchConfig, Mode | None]] = {}
    for number, strategy in enumerate(request.strategies):
        config: Any = strategy.config
        if too_long[number]:
            config = config.without_speculation()
        mode = setup.mode or strategy.mode
        members[
            key := (config_key(config), mode, request.stop_automata[number])
        ].append(number)
        searches[key] = config, mode
    if len(members) > 1 and not request.prompts.divisible:
        raise ValueError(
            "These inputs cannot be split by prompt, so all their samplers must share "
            f"a batch. Received: samplers that need {len(members)} batches"
        )
    found, reuse = [], None
    if request.cache is not None:
        reuse = Reuse(request.cache, setup.models, setup.replicas)
    for key, numbers in members.items():
        config, mode = searches[key]
        strategies = list(dict.fromkeys(request.strategies[i] for i in numbers))
        runner = Runner(
            request.with_draft
            if config.needs_draft and request.with_draft
            else setup.models,
            config,
            frozenset().union(*(x.structure for x in strategies)),
            union(x.layout for x in strategies),
            union(x.shared_layout for x in strategies),
            mode,
            setup.replicas,
            with_log_probs,
            reuse and reuse.for_search(config),
        )
        found.append(Group(request, np.array(numbers), runner))
    return found


def _too_long_for_the_draft(request: Request) -> np.ndarray:
    """bool `[B]`. Such prompts do without it, which changes only the speed."""
    prompts, too_long = request.prompts, np.zeros(len(request.prompts), bool)
    context = request.with_draft and request.with_draft.adapters[1].context
    if not context:
        return too_long
    ends = prompts.lengths + request.limits.max_new_tokens
    ends = np.maximum(ends, request.limits.length if prompts.fixed else 0)
    if SOURCE_MASK in prompts.model_inputs:
        ends = np.maximum(ends, mask_ends(prompts.model_inputs[SOURCE_MASK] > 0))
    too_long = (ends > context) & [x.config.needs_draft for x in request.strategies]
    if too_long.any():
        warnings.warn(
            f"The prompts {np.flatnonzero(too_long)[:10].tolist()} may outgrow the "
            f"draft model's context, {context} tokens, so they go without it.",
            stacklevel=5,
        )
    return too_long


def run(request: Request, with_log_probs: bool) -> Result:
    """The result of all prompts, as arrays with room for the most sequences of any."""
    replicas, count = request.setup.replicas, len(request.prompts)
    whole = results.blank(count, request.most_sequences, request.limits.length)
    found = groups(request, with_log_probs)
    verbose = request.verbose
    if verbose == "auto":
        verbose = any(len(group.numbers) > group.batch_size for group in found)
    bar = keras.utils.Progbar(
        count, verbose=int(verbose and count > 0), unit_name="prompt"
    )
    bar.update(0)
    for group in found:
        batches = group.batches()
        while turn := list(itertools.islice(batches, replicas.count)):
            if replicas.count == 1:
                *_, result = group.runner.stages(turn[0])
                answers = [result]
            else:
                work = functools.partial(_on_replica, group, turn)
                answers = [*map(results.unpack, replicas.map(work))]
            for scheduled, result in zip(turn, answers, strict=False):
                results.insert(whole, scheduled.numbers, result)
            bar.add(sum(len(scheduled.numbers) for scheduled in turn))
    return whole


def _on_replica(group: Group, turn: list[ScheduledBatch], replica: int) -> np.ndarray:
    """That replica's batch of `turn`, in an array of the same shape on every one."""
    own = results.blank(
        max(len(scheduled.numbers) for scheduled in turn),
        group.runner.config.num_return_sequences,
        group.request.limits.length,
    )
    if replica < len(turn):
        *_, result = group.runner.stages(turn[replica])
        results.insert(own, np.arange(len(result.lengths)), result)
    return results.pack(own)
