"""Splits a request into groups of prompts, and runs their batches."""

import collections
import dataclasses
import functools
import itertools
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_samplers.backend import Mode
from keras_samplers.decoding.programs import config_key
from keras_samplers.decoding.result import Result, map_fields
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.logits.params import union
from keras_samplers.models import results
from keras_samplers.models.continuous import Queue
from keras_samplers.models.group import Group
from keras_samplers.models.prompt_cache import Reuse
from keras_samplers.models.prompts import SOURCE_MASK, mask_ends
from keras_samplers.models.request import Request
from keras_samplers.models.runner import ALL_STEPS, Runner, ScheduledBatch


def groups(request: Request, with_log_probs: bool) -> list[Group]:
    """Prompts go together if their samplers have one config, mode and stop strings."""
    setup, too_long = request.setup, _too_long_for_the_draft(request)
    members: dict[Any, list[int]] = collections.defaultdict(list)
    searches: dict[Any, tuple[SearchConfig, Mode | None]] = {}
    for number, strategy in enumerate(request.strategies):
        config: Any = strategy.config
        if request.top_log_probs:
            config = dataclasses.replace(config, top_log_probs=request.top_log_probs)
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
    count = len(request.prompts)
    whole = results.blank(
        count, request.most_sequences, request.limits.length, request.top_log_probs
    )
    found = groups(request, with_log_probs)
    verbose = request.verbose
    if verbose == "auto":
        verbose = any(len(group.numbers) > group.batch_size for group in found)
    bar = keras.utils.Progbar(
        count, verbose=int(verbose and count > 0), unit_name="prompt"
    )
    bar.update(0)

    def deliver(numbers: np.ndarray, result: Result) -> None:
        results.insert(whole, numbers, result)
        bar.add(len(numbers))

    for group in found:
        idle = not request.limits.max_new_tokens[group.numbers].any()
        if idle or request.setup.replicas.count > 1:
            for answer in _turns(group):
                deliver(*answer)
            continue
        queue, flight = Queue(group), None
        while (flight := queue.refill(flight)) is not None:
            before = flight.unfinished
            result = group.runner.advance(flight, ALL_STEPS, queue.fewest(flight))
            if len(ended := np.flatnonzero(before & ~flight.unfinished)):
                own = map_fields(operator.itemgetter(ended), result)
                deliver(flight.scheduled.numbers[ended], own)
    return whole


def _turns(group: Group) -> Iterator[tuple[np.ndarray, Result]]:
    """The numbers and the result of each batch. Each replica runs one at a time."""
    replicas, batches = group.request.setup.replicas, group.batches()
    while turn := list(itertools.islice(batches, replicas.count)):
        if replicas.count == 1:
            *_, result = group.runner.stages(turn[0])
            answers = [result]
        else:
            work = functools.partial(_on_replica, group, turn)
            answers = [
                results.unpack(x, _blank(group, turn)) for x in replicas.map(work)
            ]
        yield from zip((x.numbers for x in turn), answers, strict=False)


def _blank(group: Group, turn: list[ScheduledBatch]) -> Result:
    return results.blank(
        max(len(scheduled.numbers) for scheduled in turn),
        group.runner.config.num_return_sequences,
        group.request.limits.length,
        group.request.top_log_probs,
    )


def _on_replica(group: Group, turn: list[ScheduledBatch], replica: int) -> np.ndarray:
    """That replica's batch of `turn`, in an array of the same shape on every one."""
    own = _blank(group, turn)
    if replica < len(turn):
        *_, result = group.runner.stages(turn[replica])
        results.insert(own, np.arange(len(result.lengths)), result)
    return results.pack(own)
