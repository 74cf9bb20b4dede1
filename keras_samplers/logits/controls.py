"""Bias, penalties, bans, minimum length and the user's processors, in that order."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor
from keras_samplers.logits import history
from keras_samplers.logits.blocks import spread
from keras_samplers.logits.processor import Context, LogitsProcessor
from keras_samplers.logits.scores import BANNED, sanitize

# All that the history says about a token is summed into one number, so that only one
# `[R, V]` tensor is built: negative if it is banned, or else its count in the output,
# with a trace for each time it is in the prompt.
_IN_PROMPT, _IN_OUTPUT, _BAN = 2.0**-40, 1.0, -(2.0**40)


@dataclasses.dataclass(frozen=True)
class Controls:
    """The keywords that all samplers share. One that is off adds no op."""

    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    min_new_tokens: int = 0
    logit_bias: Mapping[int, float] | None = None
    banned_token_ids: Sequence[int] | None = None
    banned_sequences: Sequence[Sequence[int]] | None = None
    stop_sequences: Sequence[Sequence[int]] | None = None
    processors: Sequence[LogitsProcessor] | None = None

    @property
    def changes_logits(self) -> bool:
        return bool(
            self._penalizes
            or self.no_repeat_ngram_size
            or self.min_new_tokens
            or self.logit_bias
            or self.banned_token_ids
            or self.banned_sequences
            or self.processors
        )

    @property
    def _penalizes(self) -> bool:
        penalties = self.presence_penalty, self.frequency_penalty
        return self.repetition_penalty != 1.0 or any(penalties)

    def check_ids(self, vocab_size: int) -> None:
        groups: dict[str, Sequence[Sequence[int]]] = {
            "logit_bias": [list(self.logit_bias or ())],
            "banned_token_ids": [self.banned_token_ids or ()],
            "banned_sequences": self.banned_sequences or (),
            "stop_sequences": self.stop_sequences or (),
        }
        for name, lists in groups.items():
            if unknown := [i for ids in lists for i in ids if i >= vocab_size]:
                expected = f"made of ids below the vocabulary size, {vocab_size}"
                found = complaint(name, expected, getattr(self, name))
                raise ValueError(f"{found}, with the id {unknown[0]}")

    def apply(
        self, logits: Tensor, context: Context, stop_ids: Tensor | None
    ) -> Tensor:
        """Changes `logits` `[R, V]`. `stop_ids` `[1, S]` are what ends a row."""
        vocab_size = logits.shape[-1]
        if self.logit_bias:
            bias = np.zeros(vocab_size, "float32")
            bias[list(self.logit_bias)] = list(self.logit_bias.values())
            logits = logits + backend.constant(bias)
        bans = self._bans(context, stop_ids)
        if bans or self._penalizes:
            marks = self._marks(context, bans, vocab_size)
            logits = self._penalize(logits, marks)
            logits = ops.where(marks < 0.0, BANNED, logits) if bans else logits
        if self.banned_token_ids:
            banned = np.isin(np.arange(vocab_size), self.banned_token_ids)
            logits = ops.where(banned, BANNED, logits)
        for processor in self.processors or ():
            logits = _run(processor, sanitize(logits), context)
        return logits

    def stopping(self, context: Context) -> Tensor | None:
        """The ids `[R, n]` that would complete a stop sequence; -1 elsewhere."""
        if not self.stop_sequences:
            return None
        own = ops.where(context.generated_mask, context.token_ids, -1)
        spare = max(map(len, self.stop_sequences))
        latest = history.latest_first(own, context.history_mask, spare)
        return history.completing(latest, self.stop_sequences)

    def too_short(self, context: Context) -> Tensor:
        """bool `[R, 1]`: whether a row may not stop yet."""
        generated = ops.cast(context.generated_mask, "int32")
        return ops.sum(generated, axis=-1, keepdims=True) < self.min_new_tokens

    def _bans(self, context: Context, stop_ids: Tensor | None) -> list[Tensor]:
        """Ids `[R, n]` that the history rules out; -1 is none."""
        bans = []
        seen = context.token_ids, context.history_mask
        size, length = self.no_repeat_ngram_size, context.token_ids.shape[1]
        if 0 < size <= (length or size):
            bans.append(history.repeating(history.latest_first(*seen, size), size))
        if self.banned_sequences:
            latest = history.latest_first(*seen, max(map(len, self.banned_sequences)))
            bans.append(history.completing(latest, self.banned_sequences))
        if self.min_new_tokens and stop_ids is not None:
            bans.append(ops.where(self.too_short(context), stop_ids, -1))
        return bans

    def _marks(self, context: Context, bans: list[Tensor], vocab_size: int) -> Tensor:
        ids = list(bans)
        values = [ops.zeros_like(x, dtype="float32") + _BAN for x in bans]
        if self._penalizes:
            ids.append(ops.where(context.history_mask, context.token_ids, -1))
            generated = ops.cast(context.generated_mask, "float32")
            values.append(generated * _IN_OUTPUT + _IN_PROMPT)
        all_ids = ops.concatenate(ids, axis=1)
        # A prompt may hold ids, such as a start token, that the model never predicts.
        all_ids = ops.where(all_ids < vocab_size, all_ids, -1)
        return spread(all_ids, ops.concatenate(values, axis=1), vocab_size)

    def _penalize(self, logits: Tensor, marks: Tensor) -> Tensor:
        if (factor := self.repetition_penalty) != 1.0:
            scaled = ops.where(logits > 0.0, logits / factor, logits * factor)
            logits = ops.where(marks > 0.0, scaled, logits)
        if self.presence_penalty or self.frequency_penalty:
            cost = self.presence_penalty
            if self.frequency_penalty:
                cost = cost + self.frequency_penalty * marks
            logits = ops.where(marks >= _IN_OUTPUT, logits - cost, logits)
        return logits


def _run(processor: LogitsProcessor, logits: Tensor, context: Context) -> Tensor:
    output = backend.user_function(processor.__call__)(logits, context)
    output = None if output is None else ops.convert_to_tensor(output)
    if output is None or not backend.fits(output, tuple(logits.shape)):
        shape = None if output is None else backend.static_shape(output)
        raise ValueError(
            f"{type(processor).__name__} must return logits of the shape it was given, "
            f"{tuple(logits.shape)}. Received: shape={shape}"
        )
    # The reshape restores a vocabulary size that the processor may have hidden.
    return ops.reshape(ops.cast(output, "float32"), ops.shape(logits))
