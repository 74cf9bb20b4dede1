"""The body of each way to call a sampler: pure, and compiled as a whole."""

from typing import Any, NamedTuple

from keras import ops

from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.decoding import arguments, loop, rows, uncached
from keras_samplers.decoding.loop import Carry, Models
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.model import Model, Stepper, dtype_of
from keras_samplers.decoding.result import Result
from keras_samplers.decoding.sampling import SamplingMethod
from keras_samplers.decoding.search import Outcome
from keras_samplers.decoding.task import Task, positions


class Call(NamedTuple):
    """A call in KerasHub's form, checked, and without its functions."""

    prompt: Tensor
    cache: Tree
    start: Tensor
    mask: Tensor | None
    stop_ids: Tensor | None
    hidden: Tensor | None
    max_new_tokens: Tensor | None
    seed: Tensor | None
    draft_cache: Tree
    mark_ends: bool


def fill(method: Method, next: NextFn, draft: Any, verify: Any, call: Call) -> Any:
    """KerasHub's protocol."""
    _, outcome = _search(method, Stepper(next, verify), draft, call, detailed=False)
    token_ids = ops.cast(outcome.sequences.token_ids, call.prompt.dtype)
    if method.all_beams:
        return rows.group((token_ids, outcome.sums), method.width)
    return token_ids


def decode(method: Method, next: NextFn, draft: Any, verify: Any, call: Call) -> Result:
    task, outcome = _search(method, Stepper(next, verify), draft, call, detailed=True)
    return outcome.to_result(task, method.returned)


def _search(
    method: Method, target: Stepper, draft: NextFn | None, call: Call, detailed: bool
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
        seeds=arguments.row_seeds(call.seed, call.prompt),
    )._replace(hidden=call.hidden)
    steppers = [target] if draft is None else [target, Stepper(draft)]
    models = Models(*(_model(method, stepper, call.prompt) for stepper in steppers))
    count = method.width if method.all_beams and not detailed else method.returned
    outcome = _run(
        method, task, models, (call.cache, call.draft_cache), detailed, count
    )
    if call.mark_ends:
        outcome = _mark_ends(outcome, task.repeat(count), models.target.vocab_size)
    return task, outcome


def _model(method: Method, stepper: Stepper, ids: Tensor) -> Model:
    return Model(stepper, dtype_of(ids), method.width, method.batch_beams)


def _run(
    method: Method, task: Task, models: Models, caches: Tree, detailed: bool, count: int
) -> Outcome:
    """`caches`, the model's and the draft's, have a row for each prompt."""
    search = method.search(task, detailed)
    draft_index = None if models.draft is None else task.start
    cache, draft_cache = rows.repeat(caches, method.width)
    carry = Carry(search.init(), cache, draft_cache, draft_index)
    return search.finalize(loop.run(method.advance, search, models, carry).state, count)


def _mark_ends(outcome: Outcome, task: Task, vocab_size: int | None) -> Outcome:
    """Appends the first stop id to sequences that ended without one.

    KerasHub's `generate()` finds a sequence's end by that id alone. `task` has a row
    for each sequence.
    """
    if task.stop_ids is None:
        return outcome
    sequences = outcome.sequences
    stops = ops.logical_and(
        task.is_stop(sequences.token_ids), task.generated(sequences.counts)
    )
    unmarked = ops.logical_not(ops.any(stops, axis=-1, keepdims=True))
    stop_id: Tensor = task.stop_ids[:, :1]
    if vocab_size is not None:
        unmarked = ops.logical_and(unmarked, stop_id < vocab_size)
    slot = ops.logical_and(unmarked, task.next_free(sequences.counts))
    token_ids = ops.where(slot, stop_id, sequences.token_ids)
    return outcome._replace(sequences=sequences._replace(token_ids=token_ids))


def short(
    method: Method,
    function: uncached.BufferFn,
    ids: Tensor,
    kept: Tensor,
    stop_ids: Tensor | None,
    seed: Tensor | None,
    from_logits: bool,
) -> tuple[Tensor, Tensor]:
    """The short form: the filled buffer, and each row's length without its stop."""
    task = Task.build(
        ids, kept, stop_ids=stop_ids, seeds=arguments.row_seeds(seed, ids)
    )
    stepper = uncached.stepper(function, "`token_probability_fn`", from_logits)
    models = Models(_model(method, stepper, ids))
    found = _run(method, task, models, (uncached.cache(task), None), False, 1).sequences
    lengths = uncached.lengths_before_stop(task, found.token_ids, found.counts)
    return ops.cast(found.token_ids, ids.dtype), lengths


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
