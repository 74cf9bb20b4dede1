"""The calls that run the whole loop on a user's function: their checks and programs."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras import ops

from keras_samplers import _checks, backend
from keras_samplers._checks import complaint
from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.backend import Mode
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch, ends
from keras_samplers.decoding.buffer_function import BufferModel
from keras_samplers.decoding.calls import arguments, prompts, shared
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.next_function import NextFunction, dtype_of
from keras_samplers.decoding.search.base import Sequences
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.chain import is_among


def with_next(
    strategy: Strategy,
    as_result: bool,
    /,
    next: NextFn,
    prompt: Tensor,
    cache: Tree = None,
    index: Tensor = 0,
    mask: Tensor | None = None,
    stop_token_ids: Any = None,
    hidden_states: Tensor | None = None,
    model: Any = None,
    *,
    max_new_tokens: Any = None,
    seed: Any = None,
    top_log_probs: int | None = None,
    draft_next: NextFn | None = None,
    draft_cache: Tree = None,
    verify_next: Callable[..., Any] | None = None,
) -> Any:
    """KerasHub's call form. It returns a `Result`, or else the buffer."""
    top = _checks.optional_integer("top_log_probs", top_log_probs, 1)
    config = dataclasses.replace(strategy.config, top_log_probs=top)
    strategy.check_draft(draft_next is not None)
    functions = {"next": next, "draft_next": draft_next, "verify_next": verify_next}
    for name, function in functions.items():
        if not callable(function) and (function is not None or name == "next"):
            raise TypeError(complaint(name, "a function", function))
    draft_next = draft_next if config.needs_draft else None
    verify_next = verify_next if config.speculates else None
    ids = arguments.token_buffer("prompt", prompt)
    hidden = None
    if config.needs_hidden and hidden_states is not None:
        hidden = arguments.numeric("hidden_states", hidden_states, "numbers")
    caches = arguments.tensors((cache, draft_cache if config.needs_draft else None))
    batch = Batch(
        ids,
        None if mask is None else arguments.mask_for(ids, mask),
        params={},
        tables={},
        model_inputs={},
        start=arguments.start_index(index, ids.shape[1]),
        stop_ids=arguments.stop_ids(stop_token_ids),
        max_new_tokens=arguments.max_new_tokens(max_new_tokens, ids.shape[0]),
        seeds=strategy.seed_words(seed, ids.shape[0]),
    )
    if config.rows_per_prompt > 1:
        arguments.check_rows(ids, caches, config.rows_per_prompt, config.reorders)
    all_beams = getattr(config, "return_all_beams", False) and not as_result
    count = config.rows_per_prompt if all_beams else config.num_return_sequences

    def search(options: Any, batch: Batch, caches: Tree, hidden: Tensor) -> Any:
        models = [
            NextFunction(next, verify_next, prefilled=(caches[0], hidden), **options)
        ]
        if draft_next is not None:
            models += [
                NextFunction(draft_next, None, prefilled=(caches[1], None), **options)
            ]
        engine = Engine(config, batch, *models, with_log_probs=as_result)
        found = engine.hypotheses(engine.decode(engine.prefill()), count)
        if model is not None:
            marked = _mark_ends(
                found.sequences, batch.repeat(count), models[0].vocab_size
            )
            found = found._replace(sequences=marked)
        if as_result:
            return found.to_result(batch, count)
        token_ids = ops.cast(found.sequences.token_ids, ids.dtype)
        return rows.group((token_ids, found.sums), count) if all_beams else token_ids

    mode = Mode.EAGER if getattr(model, "run_eagerly", False) else strategy.mode
    form = "next", as_result, model is not None, top
    code = next, draft_next, verify_next
    return _run(strategy, mode, form, code, search, batch, caches, hidden)


def short(
    strategy: Strategy,
    /,
    prompt: Any,
    token_probability_fn: Callable[[Tensor, Tensor], Tensor],
    max_length: int,
    mask: Any = None,
    end_token_id: int | None = None,
    from_logits: bool = True,
) -> Any:
    """The short call form."""
    config, function = strategy.config, token_probability_fn
    if not callable(function):
        raise TypeError(complaint("token_probability_fn", "a function", function))
    strategy.check_draft(False)
    ids, prompt_mask, single = prompts.read(prompt, mask, max_length)
    arguments.check_rows(ids, None, config.rows_per_prompt, reorders=False)
    stop_ids = arguments.stop_ids(end_token_id, "end_token_id")
    from_logits = _checks.flag("from_logits", from_logits)
    seeds = strategy.seed_words(None, None)
    batch = Batch(ids, prompt_mask, {}, {}, {}, stop_ids=stop_ids, seeds=seeds)

    def search(options: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        name = "`token_probability_fn`"
        model = BufferModel(function, name, from_logits, batch, **options)
        engine = Engine(config, batch, model, with_log_probs=False)
        found = engine.hypotheses(engine.decode(engine.prefill()), 1).sequences
        counts = found.counts - ops.sum(ops.cast(_stops(found, batch), "int32"), -1)
        lengths = ends(ops.logical_or(batch.prompt_mask, batch.generated(counts)))
        return ops.cast(found.token_ids, ids.dtype), lengths

    form = "short", from_logits
    filled, lengths = _run(strategy, strategy.mode, form, (function,), search, batch)
    if end_token_id is None:
        return filled[0] if single else filled
    if single:
        return backend.to_row(filled[0], lengths[0])
    return backend.to_ragged(filled, lengths)


def _run(
    strategy: Strategy,
    mode: Mode | None,
    form: tuple[Any, ...],
    functions: tuple[Any, ...],
    search: Callable[..., Tree],
    batch: Batch,
    *args: Tree,
) -> Tree:
    """`search(options, batch, *args)`, compiled once for like samplers.

    `options` are the keywords that every `NextFunction` of the call needs.
    """
    # XLA may be unable to compile the user's function, so it is never the default.
    config, mode = strategy.config, mode or Mode.GRAPH
    program = shared.program(strategy, *functions)

    def check_ids(vocab_size: int) -> None:
        program.family.vocab_size = vocab_size
        strategy.check_ids(vocab_size)

    options = {
        "rows_per_prompt": config.rows_per_prompt,
        "batch_beams": config.batch_beams,
        "dtype": dtype_of(batch.token_ids),
        "on_vocab_size": check_ids,
    }
    if program.family.vocab_size is not None:
        strategy.check_ids(program.family.vocab_size)
    params = shared.params(strategy, program, mode, (form, *batch.token_ids.shape))
    return program.run(
        form,
        mode,
        lambda batch, *args: search(options, batch.completed(), *args),
        batch._replace(params=params, tables=shared.tables(strategy, mode)),
        *args,
    )


def _stops(sequences: Sequences, batch: Batch) -> Tensor:
    """bool `[R, T]`: where a stop id was generated."""
    among = is_among(sequences.token_ids, batch.stop_ids)
    return ops.logical_and(among, batch.generated(sequences.counts))


def _mark_ends(sequences: Sequences, batch: Batch, vocab_size: int | None) -> Sequences:
    """Appends the first stop id to sequences that ended without one.

    KerasHub's `generate()` finds a sequence's end by that id alone. `batch` has a row
    for each sequence.
    """
    if batch.stop_ids is None:
        return sequences
    stopped = ops.any(_stops(sequences, batch), axis=-1, keepdims=True)
    unmarked, stop_id = ops.logical_not(stopped), batch.stop_ids[:, :1]
    if vocab_size is not None:
        unmarked = ops.logical_and(unmarked, stop_id < vocab_size)
    slot = ops.logical_and(unmarked, batch.following(sequences.counts))
    return sequences._replace(token_ids=ops.where(slot, stop_id, sequences.token_ids))
