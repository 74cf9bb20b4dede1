"""The body of each way to call a sampler: pure, and compiled as a whole."""

from typing import Any

from keras import ops

from keras_samplers._typing import NextFn, Tensor
from keras_samplers.decoding import arguments, loop, rows, uncached
from keras_samplers.decoding.arguments import Call
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.model import Model, dtype_of
from keras_samplers.decoding.result import Result
from keras_samplers.decoding.sampling import SamplingMethod
from keras_samplers.decoding.search import Outcome
from keras_samplers.decoding.task import Task, positions


def fill(method: Method, next: NextFn, call: Call, mark_ends: bool) -> Any:
    """KerasHub's protocol."""
    _, outcome = _search(method, next, call, mark_ends, detailed=False)
    token_ids = ops.cast(outcome.sequences.token_ids, call.prompt.dtype)
    if method.all_beams:
        return rows.group((token_ids, outcome.sums), method.width)
    return token_ids


def decode(method: Method, next: NextFn, call: Call, mark_ends: bool) -> Result:
    task, outcome = _search(method, next, call, mark_ends, detailed=True)
    return outcome.to_result(task, method.returned)


def _search(
    method: Method, next: NextFn, call: Call, mark_ends: bool, detailed: bool
) -> tuple[Task, Outcome]:
    kept = call.mask
    if kept is None:
        before = positions(call.prompt) < call.start
        kept = ops.logical_or(before, ops.zeros_like(call.prompt, dtype="bool"))
    task = Task.build(
        call.prompt,
        kept,
        start=call.start,
        max_new_tokens=call.max_new_tokens,
        stop_ids=call.stop_ids,
        seeds=arguments.row_seeds(method.seed_words(call.seed), call.prompt),
    )._replace(hidden=call.hidden)
    count = method.width if method.all_beams and not detailed else method.returned
    model = Model(next, dtype_of(call.prompt), method.width, method.batch_beams)
    outcome = loop.run(method.search(task, detailed), model, call.cache, count)
    if mark_ends:
        outcome = loop.mark_ends(outcome, task.repeat(count), model.vocab_size)
    return task, outcome


def short(
    method: Method,
    function: uncached.BufferFn,
    ids: Tensor,
    kept: Tensor,
    stop_ids: Tensor | None,
    from_logits: bool,
) -> tuple[Tensor, Tensor]:
    """The short form: the filled buffer, and each row's length without its stop."""
    seeds = arguments.row_seeds(method.seed_words(None), ids)
    task = Task.build(ids, kept, stop_ids=stop_ids, seeds=seeds)
    next, cache = uncached.as_next(
        function, task, "`token_probability_fn`", from_logits
    )
    model = Model(next, dtype_of(ids), method.width, method.batch_beams)
    token_ids, _, counts, _ = loop.run(
        method.search(task, False), model, cache, 1
    ).sequences
    lengths = uncached.lengths_before_stop(task, token_ids, counts)
    return ops.cast(token_ids, ids.dtype), lengths


def sample(
    method: Method, logits: Tensor, history: Tensor | None, seed: Tensor | None
) -> Tensor:
    method = _one_step(method)
    batch, history = _as_batch(logits, history)
    seeds = arguments.row_seeds(method.seed_words(seed), batch)
    ids = method.sample(batch, history, seeds)
    return ids if len(logits.shape) == 2 else ids[0]


def distribution(method: Method, logits: Tensor, history: Tensor | None) -> Tensor:
    probabilities = _one_step(method).probabilities(*_as_batch(logits, history))
    return probabilities if len(logits.shape) == 2 else probabilities[0]


def _one_step(method: Method) -> SamplingMethod:
    if not isinstance(method, SamplingMethod):
        raise TypeError(
            "`sample` and `distribution` need a sampler that draws one token at a "
            f"time; use `decode` for a search. Received: sampler={method}"
        )
    return method


def _as_batch(logits: Tensor, history: Tensor | None) -> tuple[Tensor, Tensor | None]:
    logits = ops.cast(logits, "float32")
    if len(logits.shape) == 2:
        return logits, history
    return logits[None], None if history is None else history[None]
