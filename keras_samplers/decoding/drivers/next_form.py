"""KerasHub's call form: `sampler(next, prompt, ...)`, and `sampler.decode`."""

import dataclasses

from keras import ops

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import NextFn, Tensor, Tree
from keras_samplers.decoding import call_arguments, rows, tensor_checks
from keras_samplers.decoding.batch import Batch, to_tensors
from keras_samplers.decoding.drivers import whole_loop
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.next_function import NextFunction, VerifyFn
from keras_samplers.decoding.search.sequences import Sequences
from keras_samplers.decoding.strategy import Strategy


def run(
    strategy: Strategy,
    as_result: bool,
    /,
    next: NextFn,
    prompt: Tensor,
    cache: Tree = None,
    index: Tensor = 0,
    mask: Tensor | None = None,
    stop_token_ids: object = None,
    hidden_states: Tensor | None = None,
    model: object = None,
    *,
    max_new_tokens: object = None,
    seed: object = None,
    top_log_probs: int | None = None,
    draft_next: NextFn | None = None,
    draft_cache: Tree = None,
    verify_next: VerifyFn | None = None,
) -> Tree:
    """Checks the arguments and runs the search. `Sampler.decode` describes them.

    Returns:
        With `as_result`, a `Result`. Otherwise the filled buffer `[B, T]`, or for
        `return_all_beams`, the beams `[B, K, T]` and their summed log-probabilities.
    """
    top_log_probs = checks.optional_integer("top_log_probs", top_log_probs, 1)
    config = dataclasses.replace(strategy.config, top_log_probs=top_log_probs)
    strategy.check_draft(draft_next is not None)
    functions = {"next": next, "draft_next": draft_next, "verify_next": verify_next}
    for name, function in functions.items():
        if not callable(function) and (function is not None or name == "next"):
            raise TypeError(complaint(name, "a function", function))
    if not config.needs_draft:
        draft_next = None
        draft_cache = None
    if not config.speculates:
        verify_next = None

    token_ids = call_arguments.token_buffer(prompt)
    batch_size, length = token_ids.shape
    hidden = None
    if config.needs_hidden and hidden_states is not None:
        hidden = tensor_checks.numeric("hidden_states", hidden_states, "numbers")
    caches = to_tensors((cache, draft_cache))
    batch = Batch(
        token_ids,
        None if mask is None else call_arguments.prompt_mask(mask, token_ids),
        params={},
        tables={},
        model_inputs={},
        start=call_arguments.start_index(index, length),
        stop_ids=call_arguments.stop_ids(stop_token_ids),
        max_new_tokens=call_arguments.max_new_tokens(max_new_tokens, batch_size),
        seeds=strategy.seed_words(seed, batch_size),
    )
    if config.rows_per_prompt > 1:
        whole_loop.check_rows(
            token_ids, caches, config.rows_per_prompt, config.reorders
        )
    all_beams = getattr(config, "return_all_beams", False) and not as_result
    count = config.rows_per_prompt if all_beams else config.num_return_sequences

    def search(
        keywords: whole_loop.NextFunctionKeywords,
        batch: Batch,
        caches: tuple[Tree, Tree],
        hidden: Tensor | None,
    ) -> Tree:
        cache, draft_cache = caches
        target = NextFunction(next, verify_next, prefilled=(cache, hidden), **keywords)
        models = [target]
        if draft_next is not None:
            prefilled = draft_cache, None
            draft = NextFunction(draft_next, None, prefilled=prefilled, **keywords)
            models.append(draft)
        engine = Engine(config, batch, *models, with_log_probs=as_result)
        hypotheses = engine.hypotheses(engine.decode(engine.prefill()), count)
        if model is not None:
            sequences = _append_stop_id(
                hypotheses.sequences, batch.repeat(count), target.vocab_size
            )
            hypotheses = hypotheses._replace(sequences=sequences)
        if as_result:
            return hypotheses.to_result(batch, count)
        filled = ops.cast(hypotheses.sequences.token_ids, token_ids.dtype)
        return rows.group((filled, hypotheses.sums), count) if all_beams else filled

    mode = Mode.EAGER if getattr(model, "run_eagerly", False) else strategy.mode
    form = "next", as_result, model is not None, top_log_probs
    user_functions = next, draft_next, verify_next
    return whole_loop.run(
        strategy, mode, form, user_functions, search, batch, caches, hidden
    )


def _append_stop_id(
    sequences: Sequences, batch: Batch, vocab_size: int | None
) -> Sequences:
    """Appends the first stop id to the sequences that ended without one.

    KerasHub's `generate()` finds a sequence's end by that id alone. `batch` has a row
    for each sequence.
    """
    if batch.stop_ids is None:
        return sequences
    has_stop = ops.any(sequences.stop_mask(batch), axis=-1, keepdims=True)
    needs_stop = ops.logical_not(has_stop)
    stop_id = batch.stop_ids[:, :1]
    if vocab_size is not None:
        needs_stop = ops.logical_and(needs_stop, stop_id < vocab_size)
    slot = ops.logical_and(needs_stop, batch.next_slot(sequences.counts))
    return sequences._replace(token_ids=ops.where(slot, stop_id, sequences.token_ids))
