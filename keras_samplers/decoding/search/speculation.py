"""Speculative decoding: draft several tokens, then verify them in one model call.

From Leviathan et al. 2023, "Fast Inference from Transformers via Speculative
Decoding", and Chen et al. 2023, "Accelerating Large Language Model Decoding with
Speculative Sampling". Drafting from the history is Saxena's "Prompt Lookup Decoding".

All rows move in step. A round ends at the first position where any row's token is not
its draft token. Each position has its own random numbers and is decided in the same
way wherever it falls in a round, so neither the other rows nor the buffer's length
change a token.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras import tree

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.datatypes.result import RUNNING
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.base import DecodeState
from keras_samplers.decoding.search.sampling import (
    Sampling,
    SamplingConfig,
    SamplingState,
)
from keras_samplers.logits import history
from keras_samplers.logits.draw import draw_by_weight
from keras_samplers.logits.noise import Noise

# Independent streams of random numbers, besides the main one of each position.
_DRAFT_STREAM = 1
_ACCEPT_STREAM = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpeculationConfig(SamplingConfig):
    """Sampling that takes up to `num_draft_tokens + 1` tokens in one iteration."""

    num_draft_tokens: int

    speculates = True

    def step_bytes(self, vocab_size: int) -> int:
        return super().step_bytes(vocab_size) * (self.num_draft_tokens + 1)

    def without_speculation(self) -> SamplingConfig:
        """Returns the config of plain sampling, which has the same distribution."""
        names = (field.name for field in dataclasses.fields(SamplingConfig))
        return SamplingConfig(**{name: getattr(self, name) for name in names})


@dataclasses.dataclass(frozen=True, kw_only=True)
class DraftModelConfig(SpeculationConfig):
    """Speculation whose drafts come from a smaller model."""

    needs_draft = True

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "DraftModelSpeculation":
        return DraftModelSpeculation(self, batch, vocab_size, with_log_probs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptLookupConfig(SpeculationConfig):
    """Speculation whose drafts follow a match of up to `max_ngram_size` tokens."""

    max_ngram_size: int

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "PromptLookup":
        return PromptLookup(self, batch, vocab_size, with_log_probs)


class Draft(NamedTuple):
    """The guesses of one round. The last two fields are set if they were sampled.

    Attributes:
        token_ids: `[R, T]`, the buffer with the draft tokens in it.
        tokens: `[k + 1, R]`, the draft tokens, with -1 for none.
        probabilities: `[k + 1, R, V]`, the distributions that they were drawn from.
    """

    token_ids: Tensor
    tokens: Tensor | None = None
    probabilities: Tensor | None = None


class _VerifyLoop(NamedTuple):
    """The state of the loop that takes the target's tokens one by one."""

    should_continue: Tensor
    search: SamplingState
    cache: Tree  # `None` if the model is called before the loop, not in it.


class _DraftLoop(NamedTuple):
    """The state of the loop that runs the draft model."""

    position: Tensor  # The next one for the draft model to predict.
    search: SamplingState
    cache: Tree
    sampled: tuple[Tensor, ...]  # The last two fields of `Draft`, or empty if greedy.


class Speculation(Sampling):
    """Verifies drafts of k tokens. A subclass makes them in its `advance`."""

    def __init__(
        self,
        config: SpeculationConfig,
        batch: Batch,
        vocab_size: int | None,
        with_log_probs: bool,
    ) -> None:
        super().__init__(config, batch, vocab_size, with_log_probs)
        self.k = config.num_draft_tokens

    def round_fits(self, model: LanguageModel, state: SamplingState) -> Tensor | None:
        """Returns a bool scalar: whether `model` can verify this round in one call.

        Returns `None` if it can verify no round of this batch.
        """
        buffer = self.buffer(state)
        lengths = buffer.shape[1], model.length
        too_short = any(length is not None and length <= self.k for length in lengths)
        if too_short or not model.can_verify:
            return None
        return state.index + self.k <= (model.length or ops.shape(buffer)[1] - 1)

    def verify(
        self, model: LanguageModel, draft: Draft, at_once: bool, state: DecodeState
    ) -> DecodeState:
        """Takes the target's tokens up to the first that differs from the draft's.

        Args:
            model: The target model.
            draft: The guesses.
            at_once: Whether to get all logits from one call of `model.verify`, or else
                to call `model.forward` for each position.
            state: The state at the start of the round.
        """
        start = state.search.index
        all_logits = None
        cache = state.cache
        if at_once:
            all_logits, cache = model.verify(draft.token_ids, cache, start, self.k)

        def take_token(loop: _VerifyLoop) -> _VerifyLoop:
            _, before, cache = loop
            offset = before.index - start
            if at_once:
                logits = backend.gather(all_logits, offset, axis=1)
            else:
                logits, cache = _forward(
                    model, self.buffer(before), cache, before.index
                )
            scores = self.process(logits, before)
            noise = self.noise(before.index)
            if draft.probabilities is None or noise is None:
                tokens = self.choose(scores, noise)
            else:
                tokens = _accept_or_redraw(
                    self.truncation.probabilities(scores),
                    backend.gather(draft.tokens, offset),
                    backend.gather(draft.probabilities, offset),
                    noise,
                )
            after = self.write(before, tokens, self.log_probs(logits, tokens))
            drafted = backend.gather(draft.token_ids, before.index, axis=1)
            unfinished = ops.logical_and(self.active(before), after.reasons == RUNNING)
            missed = ops.any(ops.logical_and(unfinished, tokens != drafted))
            more = ops.logical_and(self.can_step(after, model), offset < self.k)
            more = ops.logical_and(more, ops.logical_not(missed))
            return _VerifyLoop(more, after, cache)

        loop_cache = None if at_once else cache
        first = _VerifyLoop(ops.convert_to_tensor(True), state.search, loop_cache)
        last = backend.while_loop(lambda loop: loop.should_continue, take_token, first)
        if not at_once:
            cache = last.cache
        return state._replace(search=last.search, cache=cache)


def _forward(
    model: LanguageModel, token_ids: Tensor, cache: Tree, index: Tensor
) -> tuple[Tensor, Tree]:
    """Returns the model's logits and new cache, which must not have grown."""
    logits, _, new_cache = model.forward(token_ids, cache, index)
    for old, new in zip(tree.flatten(cache), tree.flatten(new_cache), strict=True):
        if old is not None and not backend.matches_shape(new, tuple(old.shape)):
            raise ValueError(
                "Speculation feeds some positions twice, so a cache must have a fixed "
                "place for each. Received: a cache that grew from "
                f"{tuple(old.shape)} to {tuple(new.shape)}"
            )
    return logits, new_cache


def _vocab_size(model: LanguageModel, *inputs: Tree) -> int | None:
    """Returns the vocabulary size, from `model.forward(*inputs)` if it is unknown.

    A graph traces that call, but never runs it.
    """
    if model.vocab_size is None:
        backend.close_over(model.forward, *inputs)
    if model.vocab_size is None:  # Eager code is not traced.
        model.forward(*inputs)
    return model.vocab_size


_Branch = Callable[[DecodeState], DecodeState]


def _cond(
    condition: Tensor, if_true: _Branch, if_false: _Branch, state: DecodeState
) -> DecodeState:
    """Like `ops.cond`, but as two loops, which update a cache without copying it."""
    state = _run_if(ops.logical_not(condition), if_false, state)
    return _run_if(condition, if_true, state)


def _run_if(condition: Tensor, branch: _Branch, state: DecodeState) -> DecodeState:
    """Runs `branch` as a loop of one iteration if `condition` holds, or of none."""

    def run_once(loop: tuple[Tensor, DecodeState]) -> tuple[Tensor, DecodeState]:
        pending, state = loop
        return ops.logical_not(pending), branch(state)

    _, state = backend.while_loop(lambda loop: loop[0], run_once, (condition, state))
    return state


def _accept_or_redraw(
    target_probs: Tensor, tokens: Tensor, draft_probs: Tensor, noise: Noise
) -> Tensor:
    """Turns `tokens` drawn from `draft_probs` into draws from `target_probs` `[R, V]`.

    A token is accepted with the probability `min(1, p / q)`. Otherwise another is
    drawn from what the target has in excess of the draft.
    """
    draft_probs = ops.where(tokens[:, None] < 0, 0.0, draft_probs)
    indices = ops.maximum(tokens, 0)
    p = backend.gather_each(target_probs, indices)
    q = backend.gather_each(draft_probs, indices)
    uniform = noise.stream(_ACCEPT_STREAM).uniforms()[:, 0]
    accepted = ops.logical_and(uniform * q < p, tokens >= 0)
    residual = ops.maximum(target_probs - draft_probs, 0.0)
    # Only rounding can reject a token and leave nothing over.
    has_residual = ops.max(residual, -1, keepdims=True) > 0.0
    residual = ops.where(has_residual, residual, target_probs)
    return ops.where(accepted, tokens, draw_by_weight(residual, noise))


class DraftModelSpeculation(Speculation):
    """Drafts with a smaller model, under the same settings as the target."""

    def advance(
        self, models: Sequence[LanguageModel], state: DecodeState
    ) -> DecodeState:
        target, draft_model = models
        fits = self.round_fits(target, state.search)
        draft, draft_cache, draft_index = self._draft(target, draft_model, state)
        verify_at_once = functools.partial(self.verify, target, draft, True)
        verify_one_by_one = functools.partial(self.verify, target, draft, False)
        if fits is None:
            state = verify_one_by_one(state)
        else:
            state = _cond(fits, verify_at_once, verify_one_by_one, state)
        # The draft model must be fed again from the first token that was rejected.
        draft_index = ops.minimum(draft_index, state.search.index)
        return state._replace(draft_cache=draft_cache, draft_index=draft_index)

    def _draft(
        self, target: LanguageModel, draft_model: LanguageModel, state: DecodeState
    ) -> tuple[Draft, Tree, Tensor]:
        """Returns the draft, and the draft model's new cache and next position."""
        start = state.search.index
        buffer = self.buffer(state.search)
        vocab_size = _vocab_size(target, buffer, state.cache, start)
        sampled: tuple[Tensor, ...] = ()
        end = start + self.k
        if self.noise(start) is not None:
            end += 1  # The position after the draft is decided like any other.
            shape = (self.k + 1, ops.shape(buffer)[0])
            sampled = (
                ops.full(shape, -1, "int32"),
                ops.zeros((*shape, vocab_size), "float32"),
            )

        def should_continue(loop: _DraftLoop) -> Tensor:
            in_round = loop.position < end
            return ops.logical_and(in_round, self.can_step(loop.search, draft_model))

        def draft_token(loop: _DraftLoop) -> _DraftLoop:
            index, before, cache, sampled = loop
            logits, cache = _forward(draft_model, self.buffer(before), cache, index)
            if logits.shape[1] != vocab_size:
                raise ValueError(
                    "The draft model must have the target's vocabulary. Received: "
                    f"vocabulary sizes={vocab_size} and {logits.shape[1]}"
                )
            scores = self.process(logits, before)
            noise = self.noise(before.index)
            if noise is None:
                tokens = self.choose(scores, None)
            else:
                probabilities = self.truncation.probabilities(scores)
                tokens = draw_by_weight(probabilities, noise.stream(_DRAFT_STREAM))
                entries = ops.where(self.active(before), tokens, -1), probabilities
                sampled = tuple(
                    backend.update_slice(
                        record, entry[None], before.index - start, axis=0
                    )
                    for record, entry in zip(sampled, entries, strict=True)
                )

            # Before `start` the draft model only catches up on tokens it has missed.
            def unless_catching_up(old: Tensor | None, new: Tensor) -> Tensor | None:
                return None if old is None else ops.where(index < start, old, new)

            written = self.write(before, tokens, None)
            after = tree.map_structure(unless_catching_up, before, written)
            return _DraftLoop(index + 1, after, cache, sampled)

        sequences = state.search.sequences._replace(log_probs=None)
        search_state = state.search._replace(sequences=sequences)
        first = _DraftLoop(state.draft_index, search_state, state.draft_cache, sampled)
        last = backend.while_loop(should_continue, draft_token, first)
        return Draft(self.buffer(last.search), *last.sampled), last.cache, last.position


class PromptLookup(Speculation):
    """Drafts the tokens that followed an earlier occurrence of the history's end.

    Any tokens that a constraint forces come first, and the lookup goes on after them.
    The target draws each token itself, with that position's random numbers, so the
    output is that of the base sampler with the same seed.
    """

    def __init__(
        self,
        config: PromptLookupConfig,
        batch: Batch,
        vocab_size: int | None,
        with_log_probs: bool,
    ) -> None:
        super().__init__(config, batch, vocab_size, with_log_probs)
        self._max_ngram_size = config.max_ngram_size

    def advance(
        self, models: Sequence[LanguageModel], state: DecodeState
    ) -> DecodeState:
        plain_step = functools.partial(super().advance, models)
        fits = self.round_fits(models[0], state.search)
        if fits is None:
            return plain_step(state)  # Verified one by one, a draft saves nothing.
        draft, has_match = self._draft(state.search)
        inactive = ops.logical_not(self.active(state.search))
        all_match = ops.all(ops.logical_or(has_match, inactive))
        verify = functools.partial(self.verify, models[0], draft, True)
        return _cond(ops.logical_and(fits, all_match), verify, plain_step, state)

    def _draft(self, state: SamplingState) -> tuple[Draft, Tensor]:
        """Returns the draft, and bool `[R]`: the rows that have any guess in it."""
        buffer = self.buffer(state)
        num_forced = ops.zeros_like(buffer[:, :1])
        forced = self.chain.forced_tokens(state.processors, self.k)
        if forced is not None:
            num_forced = ops.sum(ops.cast(forced >= 0, "int32"), -1, keepdims=True)
            buffer = self._with_guesses(buffer, forced, state.index, num_forced)
        start = state.index + num_forced
        is_history = ops.logical_and(self.batch.token_mask, positions(buffer) < start)
        has_match, tokens = history.continuation(
            buffer, is_history, self._max_ngram_size, self.k
        )
        num_looked_up = ops.where(has_match[:, None], self.k - num_forced, 0)
        buffer = self._with_guesses(buffer, tokens, start, num_looked_up)
        return Draft(buffer), (num_forced + num_looked_up)[:, 0] > 0

    def _with_guesses(
        self, buffer: Tensor, tokens: Tensor, start: Tensor, count: Tensor
    ) -> Tensor:
        """Writes the first `count` `[R, 1]` of `tokens` `[R, k]`, from `start` on."""
        offsets = positions(buffer) - (start + ops.zeros_like(count))
        slots = ops.logical_and(offsets >= 0, offsets < count)
        slots = ops.logical_and(slots, self.batch.generate_mask)
        guesses = backend.gather_each(tokens, ops.clip(offsets, 0, self.k - 1))
        return ops.where(slots, guesses, buffer)
