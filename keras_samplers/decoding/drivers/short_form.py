"""The short call form: `sampler(prompt, token_probability_fn, max_length, ...)`."""

from keras import ops

from keras_samplers import backend
from keras_samplers.arguments import checks, size_limits
from keras_samplers.arguments.checks import complaint
from keras_samplers.arguments.host_arrays import pad_rows
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import call_arguments, footprint, tensor_checks
from keras_samplers.decoding.batch import Batch, mask_ends
from keras_samplers.decoding.buffer_function import BufferFn, BufferModel
from keras_samplers.decoding.drivers import whole_loop
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.strategy import Strategy


def run(
    strategy: Strategy,
    /,
    prompt: object,
    token_probability_fn: BufferFn,
    max_length: int | Tensor,
    mask: object = None,
    end_token_id: int | None = None,
    from_logits: bool = True,
) -> Tensor:
    """Checks the arguments and runs the search. `Sampler` describes them.

    Returns:
        Ids `[B, max_length]`, or `[max_length]` for a 1-D prompt. With `end_token_id`
        each row is cut before that token, so the result is ragged.
    """
    config = strategy.config
    if not callable(token_probability_fn):
        name = "token_probability_fn"
        raise TypeError(complaint(name, "a function", token_probability_fn))
    strategy.check_draft(has_draft=False)
    token_ids, prompt_mask, is_single = _read_prompts(prompt, mask)
    token_ids, prompt_mask = _fit_to_length(token_ids, prompt_mask, max_length)
    whole_loop.check_rows(token_ids, None, config.rows_per_prompt, reorders=False)
    stop_ids = call_arguments.stop_ids(end_token_id, "end_token_id")
    from_logits = checks.flag("from_logits", from_logits)
    batch = Batch(
        token_ids,
        prompt_mask,
        params={},
        tables={},
        model_inputs={},
        stop_ids=stop_ids,
        seeds=strategy.seed_words(None, None),
    )

    def search(
        keywords: whole_loop.NextFunctionKeywords, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """Returns the filled buffer, and each row's length without its end token."""
        name = "`token_probability_fn`"
        model = BufferModel(token_probability_fn, name, from_logits, batch, **keywords)
        engine = Engine(config, batch, model, with_log_probs=False)
        sequences = engine.hypotheses(engine.decode(engine.prefill()), 1).sequences
        end_tokens = ops.sum(ops.cast(sequences.stop_mask(batch), "int32"), -1)
        generated = batch.generated(sequences.counts - end_tokens)
        lengths = mask_ends(ops.logical_or(batch.prompt_mask, generated))
        return ops.cast(sequences.token_ids, token_ids.dtype), lengths

    form = "short", from_logits
    filled, lengths = whole_loop.run(
        strategy, strategy.mode, form, [token_probability_fn], search, batch
    )
    if end_token_id is None:
        return filled[0] if is_single else filled
    if is_single:
        return backend.to_row(filled[0], lengths[0])
    return backend.to_ragged(filled, lengths)


def _read_prompts(prompt: object, mask: object) -> tuple[Tensor, Tensor, bool]:
    """Returns dense ids `[B, n]`, the mask of the real ones, and whether it was 1-D."""
    padding_mask = None
    if backend.is_ragged(prompt):
        prompt, padding_mask = backend.pad_ragged(prompt)
    elif (
        mask is None and isinstance(prompt, list | tuple) and any(map(_is_row, prompt))
    ):
        prompt, padding_mask = pad_rows("prompt", prompt)
    token_ids = tensor_checks.numeric("prompt", prompt, "token ids")
    if not backend.matches_shape(token_ids, (None,), (None, None)):
        expected = "`[length]` or `[batch, length]`"
        raise tensor_checks.wrong_shape("prompt", token_ids, expected)
    if padding_mask is None:
        prompt_mask = ops.ones_like(token_ids, dtype="bool")
    else:
        prompt_mask = ops.cast(padding_mask, "bool")
    if mask is not None:
        user_mask = call_arguments.prompt_mask(mask, token_ids)
        prompt_mask = ops.logical_and(prompt_mask, user_mask)
    is_single = len(token_ids.shape) == 1
    if is_single:
        token_ids = token_ids[None]
        prompt_mask = prompt_mask[None]
    return call_arguments.token_buffer(token_ids), prompt_mask, is_single


def _is_row(item: Tensor) -> bool:
    return checks.is_list(item) or (ops.is_tensor(item) and len(item.shape) > 0)


def _fit_to_length(
    token_ids: Tensor, prompt_mask: Tensor, max_length: Tensor
) -> tuple[Tensor, Tensor]:
    """Resizes the ids and their mask to `max_length`, which must cut no prompt."""
    if ops.is_tensor(max_length) and backend.known_value(max_length) is None:
        length = ops.cast(max_length, "int32")
    else:
        number = max_length.numpy() if ops.is_tensor(max_length) else max_length
        length = checks.integer("max_length", number, 1, size_limits.LENGTH)
        batch_size = token_ids.shape[0] or 1
        footprint.check(batch_size, 1, length, length * footprint.STATE_BYTES)
    prompt_ends = mask_ends(prompt_mask)
    received = f"Received: max_length={max_length}"
    if (static_ends := backend.known_value(prompt_ends)) is not None:
        received += f", prompt lengths={static_ends.tolist()[:20]}"
    backend.require(
        prompt_ends > 0, f"Each `prompt` must hold at least one token. {received}"
    )
    backend.require(
        prompt_ends <= length,
        f"No `prompt` may be longer than `max_length`. {received}",
    )
    token_ids = _resize(token_ids, length)
    prompt_mask = _resize(ops.cast(prompt_mask, "int32"), length) > 0
    return token_ids, prompt_mask


def _resize(x: Tensor, length: Tensor) -> Tensor:
    """Cuts or zero-pads `[B, n]` to `[B, length]`. Any size may be unknown."""
    zeros = ops.zeros((ops.shape(x)[0], length), x.dtype)
    padded = ops.concatenate([x, zeros], axis=1)
    return backend.gather(padded, ops.arange(length, dtype="int32"), axis=1)
