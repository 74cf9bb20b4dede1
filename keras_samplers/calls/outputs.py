"""Turns the `Result` of a call into what `generate` and `decode` return."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keras_samplers.calls import continuations, early_ends, results
from keras_samplers.calls.call import Call
from keras_samplers.calls.continuations import Continuation, Texts
from keras_samplers.calls.details import ExtendedAnswer, ExtraDetails
from keras_samplers.calls.reply_reader import ReplyReader
from keras_samplers.datatypes.answer import Answer
from keras_samplers.datatypes.result import STOP, FinishReason, Result
from keras_samplers.text import token_bytes
from keras_samplers.text.prompt_batch import resize

T = TypeVar("T")


class _Span(NamedTuple):
    """Indexes one sequence's generated tokens in the buffers of a `Result`."""

    prompt_index: int
    sequence_index: int
    positions: slice


def for_generate(call: Call, result: Result) -> Any:
    """Texts, lists of ids or `Answer` objects, or else a dict like the input dict."""
    if not call.details:  # An `Answer` tells its own finish reason.
        early_ends.warn_of_failures(result.finish_reasons, call)
    early_ends.warn_of_hidden_limits(result.finish_reasons, call)
    if call.inputs.form == "dict" and not call.details:
        return _as_dict(call, result)
    spans = _spans(call, result)
    generated = [_continuation(call, result, span) for span in spans]
    texts: Sequence[Texts | None] = [None] * len(spans)
    if call.output_tokenizer is not None:
        texts = continuations.decode(generated, call.output_tokenizer)
    items: list[Any] = [
        _sequence(call, continuation, text)
        for continuation, text in zip(generated, texts, strict=True)
    ]
    if call.details:
        labels = _top_token_labels(call, result)
        items = [
            _answer(call, result, span, text, sequence, labels)
            for span, text, sequence in zip(spans, texts, items, strict=True)
        ]
    return nest(call, items)


def for_decode(call: Call, result: Result) -> Result:
    """The result itself, without its prompts if the call strips them."""
    early_ends.warn_of_hidden_limits(result.finish_reasons, call)
    if call.strip_prompt:
        return results.without_prompts(result, call.prompts)
    return result


def nest(call: Call, sequences: list[T]) -> T | list[T] | list[T | list[T]]:
    """Groups a flat list with an item for each sequence by prompt.

    A prompt with one sequence gets that item, and one with several gets a list. If the
    user gave one prompt without a list around it, so does this.
    """
    ends = np.cumsum(call.sequence_counts)
    by_prompt: list[T | list[T]] = [
        sequences[end - 1] if count == 1 else sequences[end - count : end]
        for end, count in zip(ends, call.sequence_counts, strict=True)
    ]
    return by_prompt[0] if call.inputs.single else by_prompt


def _spans(call: Call, result: Result) -> list[_Span]:
    starts = call.prompts.lengths
    return [
        _Span(i, n, slice(starts[i], result.lengths[i, n]))
        for i, count in enumerate(call.sequence_counts)
        for n in range(count)
    ]


def _continuation(call: Call, result: Result, span: _Span) -> Continuation:
    stopped = result.finish_reasons[span.prompt_index, span.sequence_index] == STOP
    token_ids = result.token_ids[span].tolist()
    return Continuation.of(call, span.prompt_index, token_ids, stopped)


def _sequence(
    call: Call, continuation: Continuation, texts: Texts | None
) -> str | list[int]:
    """A text if the prompt was one, and otherwise ids."""
    if texts is not None and call.inputs.form == "text":
        generated = continuation.unmark(texts.generated)
        return generated if call.strip_prompt else texts.prompt + generated
    prompt_ids = [] if call.strip_prompt else continuation.prompt_ids
    return prompt_ids + continuation.generated_ids


def _top_token_labels(call: Call, result: Result) -> dict[int, str]:
    """How to show each of the likeliest tokens. Empty unless a text call lists them."""
    is_text = call.inputs.form == "text"
    if result.top_token_ids is None or call.tokenizer is None or not is_text:
        return {}
    ids = np.unique(result.top_token_ids).tolist()
    return token_bytes.labels(call.tokenizer, ids, call.model.vocab_size)


def _answer(
    call: Call,
    result: Result,
    span: _Span,
    texts: Texts | None,
    sequence: str | list[int],
    labels: dict[int, str],
) -> Answer:
    row = span.prompt_index, span.sequence_index
    finish_reason = FinishReason(result.finish_reasons[row])
    answer = Answer(
        text=None if texts is None else texts.generated,
        token_ids=result.token_ids[span].tolist(),
        token_log_probs=result.token_log_probs[span].tolist(),
        score=float(result.scores[row]),
        finish_reason=finish_reason,
        prompt_length=call.prompt_length(span.prompt_index),
    )
    if call.inputs.replies and texts is not None:
        reply = call.inputs.replies[span.prompt_index]
        answer = ReplyReader(reply).split(answer, texts.generated)
    if not isinstance(call.details, ExtraDetails):
        return answer

    def steps_of(buffer: np.ndarray | None) -> Any:
        return None if buffer is None else buffer[span].tolist()

    top_token_ids = steps_of(result.top_token_ids)
    top_tokens = None
    if labels:
        top_tokens = [[labels[token] for token in step] for step in top_token_ids]
    return ExtendedAnswer(
        **vars(answer),
        sequence=sequence,
        top_token_ids=top_token_ids,
        top_tokens=top_tokens,
        top_log_probs=steps_of(result.top_log_probs),
    )


def _as_dict(call: Call, result: Result) -> dict[str, np.ndarray]:
    """The ids and their padding mask, under the keys of the model's input dict."""
    prompts = call.prompts
    positions = np.arange(result.token_ids.shape[-1])
    if call.strip_prompt:
        result = results.without_prompts(result, prompts)
    mask = positions < result.lengths[..., None]  # [B, N, T]
    if not call.strip_prompt:  # Padding within a prompt stays padding.
        after_prompt = positions >= prompts.lengths[:, None]
        mask &= (after_prompt | resize(prompts.mask, len(positions)))[:, None]
    continued = None if call.strip_prompt else prompts
    arrays = call.model.write_dict(result.token_ids, mask, continued)
    return {key: x[:, 0] if x.shape[1] == 1 else x for key, x in arrays.items()}
