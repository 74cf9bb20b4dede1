"""Turns a run of partial results into the pieces that `stream` yields."""

import dataclasses
import functools
import warnings
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from keras_samplers.calls import continuations, early_ends, outputs
from keras_samplers.calls.call import Call, Detokenizer
from keras_samplers.calls.continuations import Continuation
from keras_samplers.calls.reply_reader import ReplyReader
from keras_samplers.calls.results import PartialResult
from keras_samplers.datatypes.answer import Answer
from keras_samplers.datatypes.result import RUNNING, STOP, FinishReason, Result
from keras_samplers.text.incremental import (
    IncrementalDetokenizer,
    Unsettled,
    partial_match_length,
)
from keras_samplers.text.prompt_batch import mask_ends
from keras_samplers.text.prompt_constraint import ConstrainedDetokenizer

Piece = str | list[int] | Answer


_USER_LEVEL = (
    5  # The `stacklevel` of the line that reads a `Stream`, from `early_ends`.
)


def of(
    call: Call, partial_results: Iterable[PartialResult]
) -> Generator[Any, None, None]:
    """Yields what each partial result adds, nested as `generate` nests its answers."""
    tokenizer = call.output_tokenizer
    unsettled = tokenizer.unsettled(call.model.vocab_size) if tokenizer else Unsettled()
    streams = {
        (i, n): _SequenceStream(call, i, unsettled)
        for i, count in enumerate(call.sequence_counts)
        for n in range(count)
    }
    finish_reasons = np.zeros((len(call.prompts), call.most_sequences), "int32")
    for prompt_indices, result in partial_results:
        new_pieces = {}
        for row, n in np.ndindex(result.lengths.shape):
            sequence = prompt_indices[row], n
            if finish_reasons[sequence] != RUNNING:
                continue
            finish_reasons[sequence] = result.finish_reasons[row, n]
            if piece := streams[sequence].update(result, (row, n)):
                new_pieces[sequence] = piece
        if new_pieces:
            flat = [new_pieces.get(key) or x.empty() for key, x in streams.items()]
            yield outputs.nest(call, flat)
    if not call.details:  # An `Answer` tells its own finish reason.
        early_ends.warn_of_failures(finish_reasons, call, _USER_LEVEL)
    early_ends.warn_of_hidden_limits(finish_reasons, call, _USER_LEVEL)


class _SequenceStream:
    """Remembers how much of one sequence has been yielded, and makes its next piece."""

    def __init__(self, call: Call, prompt_index: int, unsettled: Unsettled) -> None:
        self._call = call
        self._prompt_index = prompt_index
        self._unsettled = unsettled
        self._prompt_length = call.prompt_length(prompt_index)
        self._prompt_end = int(mask_ends(call.prompts.mask[prompt_index]))
        self._position = self._prompt_end  # Of the first token that is not yet seen.
        replies = call.inputs.replies
        self._owes_prompt = not (call.strip_prompt or replies)
        self._reply_reader = ReplyReader(replies[prompt_index]) if replies else None

    def empty(self) -> Piece:
        """The piece for a step that adds nothing to this sequence."""
        text = None if self._call.output_tokenizer is None else ""
        if self._call.details:
            return Answer(text, [], [], 0.0, None, self._prompt_length)
        return [] if text is None else text

    def update(self, result: Result, row: tuple[int, int]) -> Piece | None:
        """What is new in the sequence at `row` of `result`. It is falsy if nothing."""
        new = slice(self._position, int(result.lengths[row]))
        self._position = new.stop
        token_ids = result.token_ids[row][new].tolist()
        reason = int(result.finish_reasons[row])
        text = self._text.extend(token_ids, reason) if self._text else None
        if not self._call.details:
            piece = token_ids if text is None else self._continuation.unmark(text)
            return self._after_prompt(piece)
        ended = reason != RUNNING
        if not (token_ids or ended):
            return None
        log_probs = result.token_log_probs[row][new].tolist()
        # A beam comes in one piece, and its score is not the sum of its tokens'.
        is_whole = ended and new.start == self._prompt_end
        answer = Answer(
            text=text,
            token_ids=token_ids,
            token_log_probs=log_probs,
            score=float(result.scores[row] if is_whole else sum(log_probs)),
            finish_reason=FinishReason(reason) if ended else None,
            prompt_length=self._prompt_length,
        )
        if self._reply_reader is None or self._text is None:
            return answer
        return self._reply_reader.split(answer, self._text.so_far)

    def _after_prompt(self, piece: Any) -> Piece:
        """Puts the prompt before the first piece, unless the call strips it."""
        if not self._owes_prompt:
            return piece
        self._owes_prompt = False
        if (tokenizer := self._call.output_tokenizer) is None:
            return self._continuation.prompt_ids + piece
        return continuations.decode([self._continuation], tokenizer)[0].prompt + piece

    @functools.cached_property
    def _continuation(self) -> Continuation:
        return Continuation.of(self._call, self._prompt_index, [], stopped=False)

    @functools.cached_property
    def _text(self) -> "_TextStream | None":
        """Made at the first piece, since it decodes the prompt."""
        if (tokenizer := self._call.output_tokenizer) is None:
            return None
        return _TextStream(self._continuation, tokenizer, self._unsettled)


class _TextStream:
    """Hands out the generated text of a sequence, once no later token can change it.

    Attributes:
        so_far: The text that is settled. Once the sequence has ended, it is all.
    """

    def __init__(
        self, continuation: Continuation, tokenizer: Detokenizer, unsettled: Unsettled
    ) -> None:
        self._continuation = continuation
        self._tokenizer = tokenizer
        self._token_ids: list[int] = []
        self._held_back = ""  # What may begin a stop string, under a constraint.
        self.so_far = ""
        self._incremental: IncrementalDetokenizer | ConstrainedDetokenizer
        if continuation.constraint is not None:
            self._incremental = continuation.constrained_detokenizer()
        else:
            held_back = (*unsettled.beginnings_of, *continuation.stop_strings)
            self._incremental = IncrementalDetokenizer(
                lambda token_ids: tokenizer.decode([token_ids])[0],
                unsettled._replace(beginnings_of=held_back),
                self._with_text(continuation.prompt_ids),
            )

    def extend(self, token_ids: list[int], finish_reason: int) -> str:
        """The text that these new tokens settle; at the end, all that is left."""
        self._token_ids += token_ids
        if finish_reason != RUNNING:
            return self._finish(finish_reason == STOP)
        if self._continuation.constraint is None:
            piece = self._incremental.extend(self._with_text(token_ids))
        else:
            text = self._held_back + self._incremental.extend(token_ids)
            end = len(text) - partial_match_length(
                text, self._continuation.stop_strings
            )
            piece = text[:end]
            self._held_back = text[end:]
        self.so_far += piece
        return piece

    def _finish(self, stopped: bool) -> str:
        finished = dataclasses.replace(
            self._continuation, generated_ids=self._token_ids, stopped=stopped
        )
        streamed = self.so_far
        self.so_far = continuations.decode([finished], self._tokenizer)[0].generated
        if not self.so_far.startswith(streamed):
            warnings.warn(
                "The tokenizer has rewritten text that was already streamed, so the "
                "pieces differ from what `generate` returns.",
                stacklevel=_USER_LEVEL + 2,
            )
        return self.so_far[len(streamed) :]

    def _with_text(self, token_ids: list[int]) -> list[int]:
        return [token for token in token_ids if self._tokenizer.has_text(token)]
