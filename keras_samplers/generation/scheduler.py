"""`Scheduler`: owns a request while it runs, and decides which prompts run when."""

import collections
import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator

import keras
import numpy as np

from keras_samplers.calls import results
from keras_samplers.calls.results import PartialResult
from keras_samplers.datatypes.result import RUNNING, Result, map_fields
from keras_samplers.generation.cached_prefix import CachedPrefix
from keras_samplers.generation.continuous import ContinuousBatcher
from keras_samplers.generation.group import Group, group_prompts
from keras_samplers.generation.request import Request
from keras_samplers.generation.runner import Runner
from keras_samplers.generation.scheduled_batch import ScheduledBatch


class Scheduler:
    """Splits a request into groups of prompts, and gives their batches to runners.

    It works on NumPy arrays alone, and leaves all tensors to each group's `Runner`.

    Args:
        request: The checked call.
        with_log_probs: Whether results need the tokens' log-probabilities.
    """

    def __init__(self, request: Request, with_log_probs: bool) -> None:
        self._request = request
        self._replicas = request.pipeline.replicas
        self._groups: list[tuple[Group, Runner]] = []
        groups = group_prompts(request)
        prefix = None
        if request.cache is not None:
            prefix = CachedPrefix(
                request.cache, request.pipeline.models, self._replicas
            )
        for group in groups:
            strategies = (request.strategies[i] for i in group.prompt_indices)
            runner = Runner(
                group.models,
                group.config,
                list(dict.fromkeys(strategies)),
                mode=group.mode,
                replicas=self._replicas,
                with_log_probs=with_log_probs,
                cached_prefix=prefix.for_search(group.config) if prefix else None,
            )
            self._groups.append((group, runner))

    def run(self) -> Result:
        """The result of all prompts, with room for the most sequences of any."""
        count = len(self._request.prompts)
        verbose = self._request.verbose
        if verbose == "auto":
            verbose = any(group.has_several_batches for group, _ in self._groups)
        bar = keras.utils.Progbar(
            count, verbose=int(verbose and count > 0), unit_name="prompt"
        )
        bar.update(0)
        whole = self._blank(count, self._request.most_sequences)

        def deliver(part: PartialResult) -> None:
            results.insert(whole, part)
            bar.add(len(part.prompt_indices))

        for group, runner in self._groups:
            if group.generates_nothing or self._replicas.count > 1:
                for part in self._run_whole_batches(group, runner):
                    deliver(part)
                continue
            batcher = ContinuousBatcher(group, runner)
            while (running := batcher.next_batch()) is not None:
                was_unfinished = running.unfinished
                min_unfinished = batcher.min_unfinished(running)
                result = runner.advance(running, min_unfinished=min_unfinished)
                if len(ended := np.flatnonzero(was_unfinished & ~running.unfinished)):
                    final = map_fields(operator.itemgetter(ended), result)
                    deliver(
                        PartialResult(running.scheduled.prompt_indices[ended], final)
                    )
        return whole

    def stream(self) -> Iterator[PartialResult]:
        """The result so far after each token, for one batch after another.

        A batch that cannot fit in memory is refused at once. Nothing else happens
        before the iterator is read.
        """
        for group, runner in self._groups:
            for scheduled in group.batches():
                runner.check_memory(scheduled)
        return self._results_by_token()

    def _run_whole_batches(
        self, group: Group, runner: Runner
    ) -> Iterator[PartialResult]:
        """Runs each batch to its end, with no refills.

        With several replicas, each runs one batch a round, and all get all results.
        """
        batches = group.batches()
        if self._replicas.count == 1:
            for scheduled in batches:
                yield PartialResult(
                    scheduled.prompt_indices, _last(runner.run(scheduled))
                )
            return
        while shares := list(itertools.islice(batches, self._replicas.count)):
            prompts = max(len(share.prompt_indices) for share in shares)
            blank = self._blank(prompts, group.config.num_return_sequences)
            work = functools.partial(_run_share, runner, shares, blank)
            for share, packed in zip(shares, self._replicas.map(work), strict=False):
                yield PartialResult(share.prompt_indices, results.unpack(packed, blank))

    def _results_by_token(self) -> Iterator[PartialResult]:
        for group, runner in self._groups:
            for scheduled in group.batches():
                prompt_indices = scheduled.prompt_indices
                steps = runner.run(scheduled, streams=True)
                if group.config.revises:
                    steps = _hidden_until_last(steps)
                elif not group.config.speculates:  # That accepts several at a time.
                    starts = self._request.prompts.lengths[prompt_indices]
                    steps = _split_bursts(steps, starts)
                for result in steps:
                    yield PartialResult(prompt_indices, result)

    def _blank(self, prompts: int, sequences: int) -> Result:
        length = self._request.limits.length
        return results.blank(prompts, sequences, length, self._request.top_log_probs)


def _last(stages: Iterable[Result]) -> Result:
    return collections.deque(stages, maxlen=1).pop()


def _hidden_until_last(bursts: Iterable[Result]) -> Iterator[Result]:
    """Only a search's last result holds. Those without rows let a stream be closed."""
    for result in bursts:
        yield map_fields(operator.itemgetter(slice(0)), result)
    yield result


def _run_share(
    runner: Runner, shares: list[ScheduledBatch], blank: Result, replica: int
) -> np.ndarray:
    """Runs that replica's batch, if it has one. All replicas return the same shape."""
    padded = map_fields(np.copy, blank)
    if replica < len(shares):
        result = _last(runner.run(shares[replica]))
        results.insert(padded, PartialResult(np.arange(len(result.lengths)), result))
    return results.pack(padded)


def _split_bursts(bursts: Iterable[Result], starts: np.ndarray) -> Iterator[Result]:
    """Puts a result for each token between results that are several tokens apart."""
    lengths = starts[:, None]
    for result in bursts:
        while (has_more := lengths + 1 < result.lengths).any():
            lengths = np.minimum(lengths + 1, result.lengths)
            reasons = np.where(has_more, RUNNING, result.finish_reasons)
            yield dataclasses.replace(result, lengths=lengths, finish_reasons=reasons)
        lengths = result.lengths
        yield result
