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
from typing import Any, NamedTuple

from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.result import RUNNING
from keras_samplers.decoding.search.base import DecodeState
from keras_samplers.decoding.search.sampling import (
    Sampling,
    SamplingConfig,
    SamplingState,
)
from keras_samplers.logits import history
from keras_samplers.logits.draw import draw_by_weight
from keras_samplers.logits.noise import Noise

_DRAFT, _ACCEPT = 1, 2  # Streams of random numbers, besides a position's own.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpeculationConfig(SamplingConfig):
    """Sampling whose loop takes up to `num_draft_tokens + 1` tokens in a turn."""

    num_draft_tokens: int

    speculates = True

    def step_bytes(self, vocab_size: int) -> int:
        return super().step_bytes(vocab_size) * (self.num_draft_tokens + 1)

    def without_speculation(self) -> SamplingConfig:
        """Plain sampling, which has the same distribution."""
        names = (field.name for field in dataclasses.fields(SamplingConfig))
        return SamplingConfig(**{name: getattr(self, name) for name in names})


@dataclasses.dataclass(frozen=True, kw_only=True)
class DraftModelConfig(SpeculationConfig):
    needs_draft = True

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "DraftModelSpeculation":
        return DraftModelSpeculation(self, batch, vocab_size, with_log_probs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptLookupConfig(SpeculationConfig):
    max_ngram_size: int

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "PromptLookup":
        return PromptLookup(self, batch, vocab_size, with_log_probs)


class Draft(NamedTuple):
    token_ids: Tensor  # [R, T]: the buffer, with the draft tokens in it.
    # Only for draft tokens that were drawn.
    tokens: Tensor | None = None  # [k + 1, R], -1 for none.
    draft_probs: Tensor | None = None  # [k + 1, R, V]: what they were drawn from.


class Speculation(Sampling):
    """Verifies drafts. A subclass's `advance` makes them."""

    def __init__(self, config: Any, *args: Any) -> None:
        super().__init__(config, *args)
        self.config, self.k = config, config.num_draft_tokens

    def fits(self, model: LanguageModel, state: SamplingState) -> Tensor | None:
        """Whether the model can verify a round at once; `None` if it never can."""
        buffer = self.buffer(state)
        sizes = buffer.shape[1], model.length
        if not model.can_verify or any(x is not None and x <= self.k for x in sizes):
            return None
        return state.index + self.k <= (model.length or ops.shape(buffer)[1] - 1)

    def verify(
        self, model: LanguageModel, draft: Draft, at_once: bool, state: DecodeState
    ) -> DecodeState:
        """Takes the target's tokens for as long as they are the draft's."""
        start, ahead, cache = state.search.index, None, state.cache
        if at_once:
            ahead, cache = model.verify(draft.token_ids, cache, start, self.k)

        def take(loop: Tree) -> tuple[Tensor, SamplingState, Tree]:
            _, own, cache = loop
            place = own.index - start
            if ahead is None:
                logits, cache = _feed(model, self.buffer(own), cache, own.index)
            else:
                logits = backend.gather(ahead, place, axis=1)
            scores, noise = self.process(logits, own), self.noise(own.index)
            if draft.draft_probs is None or noise is None:
                tokens = self.choose(scores, noise)
            else:
                tokens = _accept_or_redraw(
                    self.truncation.probabilities(scores),
                    backend.gather(draft.tokens, place),
                    backend.gather(draft.draft_probs, place),
                    noise,
                )
            after = self.write(own, tokens, self.log_probs(logits, tokens))
            drafted = backend.gather(draft.token_ids, own.index, axis=1)
            unfinished = ops.logical_and(self.active(own), after.reasons == RUNNING)
            missed = ops.any(ops.logical_and(unfinished, tokens != drafted))
            more = ops.logical_and(self.can_step(after, model), place < self.k)
            return ops.logical_and(more, ops.logical_not(missed)), after, cache

        first = ops.convert_to_tensor(True), state.search, None if at_once else cache
        _, own, stepped = backend.while_loop(lambda loop: loop[0], take, first)
        return state._replace(search=own, cache=cache if at_once else stepped)


def _feed(
    model: LanguageModel, tokens: Tensor, cache: Tree, index: Tensor
) -> tuple[Tensor, Tree]:
    logits, _, after = model.forward(tokens, cache, index)
    for old, new in zip(tree.flatten(cache), tree.flatten(after), strict=True):
        if old is not None and not backend.fits(new, tuple(old.shape)):
            raise ValueError(
                "Speculation feeds some positions twice, so a cache must have a fixed "
                "place for each. Received: a cache that grew from "
                f"{tuple(old.shape)} to {tuple(new.shape)}"
            )
    return logits, after


def _vocab_size(model: LanguageModel, *inputs: Tree) -> int | None:
    """If need be from a call on `inputs`, which a graph traces but never runs."""
    if model.vocab_size is None:
        backend.close_over(model.forward, *inputs)
    if model.vocab_size is None:
        model.forward(*inputs)
    return model.vocab_size


Change = Callable[[DecodeState], DecodeState]


def _either(
    condition: Tensor, then: Change, otherwise: Change, state: DecodeState
) -> DecodeState:
    """Two loops of at most one turn: unlike a branch, they update a cache in place."""
    for flag, change in ((ops.logical_not(condition), otherwise), (condition, then)):
        state = backend.while_loop(
            lambda x: x[0], functools.partial(_once, change), (flag, state)
        )[1]
    return state


def _once(
    change: Change, flagged: tuple[Tensor, DecodeState]
) -> tuple[Tensor, DecodeState]:
    return ops.logical_not(flagged[0]), change(flagged[1])


def _accept_or_redraw(
    probs: Tensor, tokens: Tensor, draft_probs: Tensor, noise: Noise
) -> Tensor:
    """Turns `tokens` drawn from `draft_probs` into draws from `probs` `[R, V]`."""
    draft_probs = ops.where(tokens[:, None] < 0, 0.0, draft_probs)
    p, q = (
        backend.gather_each(x, ops.maximum(tokens, 0)) for x in (probs, draft_probs)
    )
    accepted = ops.logical_and(
        noise.stream(_ACCEPT).uniforms()[:, 0] * q < p, tokens >= 0
    )
    residual = ops.maximum(probs - draft_probs, 0.0)
    # Only rounding can reject a token and leave nothing over.
    residual = ops.where(ops.max(residual, -1, keepdims=True) > 0.0, residual, probs)
    return ops.where(accepted, tokens, draw_by_weight(residual, noise))


class DraftModelSpeculation(Speculation):
    """Drafts with a smaller model, under the same settings as the target."""

    def advance(
        self, models: Sequence[LanguageModel], state: DecodeState
    ) -> DecodeState:
        fits = self.fits(models[0], state.search)
        fed, draft, draft_cache = self._draft(models[0], models[1], state)
        at_once, in_turn = (
            functools.partial(self.verify, models[0], draft, flag)
            for flag in (True, False)
        )
        state = (
            in_turn(state) if fits is None else _either(fits, at_once, in_turn, state)
        )
        # The draft model must be fed again from the first token that was rejected.
        resume = ops.minimum(fed, state.search.index)
        return state._replace(draft_cache=draft_cache, draft_index=resume)

    def _draft(
        self, target: LanguageModel, model: LanguageModel, state: DecodeState
    ) -> tuple[Tensor, Draft, Tree]:
        """The first position that `model` has not been fed, its draft and its cache."""
        start, buffer = state.search.index, self.buffer(state.search)
        vocab_size = _vocab_size(target, buffer, state.cache, start)
        drawn: tuple[Tensor, ...] = ()
        end = start + self.k
        if self.noise(start) is not None:
            end += 1  # The position after the draft is decided like any other.
            shape = (self.k + 1, ops.shape(buffer)[0])
            drawn = (
                ops.full(shape, -1, "int32"),
                ops.zeros((*shape, vocab_size), "float32"),
            )

        def unfinished(loop: Tree) -> Tensor:
            return ops.logical_and(loop[0] < end, self.can_step(loop[1], model))

        def extend(loop: Tree) -> Tree:
            index, own, cache, drawn = loop
            logits, cache = _feed(model, self.buffer(own), cache, index)
            if logits.shape[1] != vocab_size:
                raise ValueError(
                    "The draft model must have the target's vocabulary. Received: "
                    f"vocabulary sizes={vocab_size} and {logits.shape[1]}"
                )
            scores, noise = self.process(logits, own), self.noise(own.index)
            if noise is None:
                tokens = self.choose(scores, None)
            else:
                probs = self.truncation.probabilities(scores)
                tokens = draw_by_weight(probs, noise.stream(_DRAFT))
                new = ops.where(self.active(own), tokens, -1), probs
                drawn = tuple(
                    backend.update(old, x[None], own.index - start, axis=0)
                    for old, x in zip(drawn, new, strict=True)
                )
            # Before `start` the draft model only catches up on tokens it has missed.
            own = tree.map_structure(
                lambda old, new: (
                    None if old is None else ops.where(index < start, old, new)
                ),
                own,
                self.write(own, tokens, None),
            )
            return index + 1, own, cache, drawn

        sequences = state.search.sequences._replace(log_probs=None)
        own = state.search._replace(sequences=sequences)
        first = state.draft_index, own, state.draft_cache, drawn
        fed, own, cache, drawn = backend.while_loop(unfinished, extend, first)
        return fed, Draft(self.buffer(own), *drawn), cache


class PromptLookup(Speculation):
    """Drafts what followed the history's last few tokens when they occurred before.

    The target draws its own token with the position's own random number, so the
    output is that of the base sampler with the same seed.
    """

    def advance(
        self, models: Sequence[LanguageModel], state: DecodeState
    ) -> DecodeState:
        own, plain_step = state.search, functools.partial(super().advance, models)
        if (fits := self.fits(models[0], own)) is None:
            return plain_step(state)  # Verified one by one, a draft saves nothing.
        batch, buffer, k = self.batch, self.buffer(own), self.k
        offsets = positions(buffer) - own.index
        seen = ops.logical_and(batch.token_mask, offsets < 0)
        found, tokens = history.continuation(
            buffer, seen, self.config.max_ngram_size, k
        )
        slots = ops.logical_and(
            batch.generate_mask, ops.logical_and(offsets >= 0, offsets < k)
        )
        drafted = backend.gather(tokens, ops.clip(offsets[0], 0, k - 1), axis=1)
        draft = Draft(
            ops.where(ops.logical_and(slots, found[:, None]), drafted, buffer)
        )
        promising = ops.all(ops.logical_or(found, ops.logical_not(self.active(own))))
        verify = functools.partial(self.verify, models[0], draft, True)
        return _either(ops.logical_and(fits, promising), verify, plain_step, state)
