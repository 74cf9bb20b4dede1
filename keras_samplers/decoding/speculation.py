"""Speculative decoding: guess several tokens, then check them with one model call.

All rows move in step. A round ends at the first position where any row's token is
not the guess; rows that guessed right there keep their token. So where a round ends
depends only on what came before, and every token has the base sampler's law.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import loop
from keras_samplers.decoding.loop import Carry, Models
from keras_samplers.decoding.result import RUNNING
from keras_samplers.decoding.sampling import Progress, Sampling, SamplingMethod
from keras_samplers.decoding.task import positions
from keras_samplers.logits import history
from keras_samplers.logits.draw import draw
from keras_samplers.logits.noise import Noise

_GUESS, _ACCEPT = 1, 2  # Streams of random numbers, besides a position's own.


class Guess(NamedTuple):
    token_ids: Tensor  # [R, T]: the buffer, with the guesses in it.
    # Only for guesses that were drawn. Place `k` follows the last, and is empty.
    tokens: Tensor | None = None  # [k + 1, R], -1 for none.
    laws: Tensor | None = None  # [k + 1, R, V]: the probabilities drawn from.


class Speculation(SamplingMethod, abc.ABC):
    """A sampling method whose loop takes up to `k + 1` tokens in a round."""

    speculates = True

    def __init__(self, *args: Any, k: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.k = k

    def advance(self, search: Any, models: Models, carry: Carry) -> Carry:
        size = search.buffer(carry.state).shape[1]
        if any(x is not None and x <= self.k for x in (size, models.target.length)):
            return loop.step(search, models, carry)
        end = ops.shape(search.buffer(carry.state))[1] - 1
        end = (
            end
            if models.target.length is None
            else ops.minimum(end, models.target.length)
        )
        promising, speculate = self._plan(search, models, carry.state)
        worthwhile = ops.logical_and(carry.state.index + self.k <= end, promising)
        carry = _if(
            ops.logical_not(worthwhile), lambda x: loop.step(search, models, x), carry
        )
        return _if(worthwhile, speculate, carry)

    @abc.abstractmethod
    def _plan(
        self, search: Sampling, models: Models, state: Progress
    ) -> tuple[Tensor, Callable[[Carry], Carry]]:
        """Whether to speculate now, and the round that does."""

    def _check(
        self, search: Sampling, models: Models, carry: Carry, guess: Guess
    ) -> Carry:
        """Takes the target's tokens for as long as they are the guessed ones."""
        model, start = models.target, carry.state.index
        ahead, cache = None, carry.cache
        if model.can_verify:
            ahead, cache = model.verify(guess.token_ids, cache, start, self.k)

        def take(walk: tuple[Tensor, Progress, Tree]) -> tuple[Tensor, Progress, Tree]:
            _, state, cache = walk
            place = state.index - start
            if ahead is None:
                logits, _, cache = model(search.buffer(state), cache, state.index)
            else:
                logits = backend.gather(ahead, place, axis=1)
            past = search.past(state)
            scores, noise = search.process(logits, past), search.noise(state.index)
            if guess.laws is None or noise is None:
                tokens = self.choose(scores, noise)
            else:
                drawn = [backend.gather(x, place) for x in (guess.tokens, guess.laws)]
                tokens = _accept_or_redraw(
                    self.truncation.probabilities(scores), drawn, noise
                )
            after = search.write(state, past, tokens, search.log_probs(logits, tokens))
            guessed = backend.gather(guess.token_ids, state.index, axis=1)
            goes_on = ops.logical_and(search.active(state), after.reasons == RUNNING)
            missed = ops.any(ops.logical_and(goes_on, tokens != guessed))
            more = ops.logical_and(search.running(after), place < self.k)
            return ops.logical_and(more, ops.logical_not(missed)), after, cache

        first = (
            ops.convert_to_tensor(True),
            carry.state,
            cache if ahead is None else None,
        )
        _, state, stepped = backend.while_loop(lambda walk: walk[0], take, first)
        return carry._replace(state=state, cache=stepped if ahead is None else cache)


def _if(condition: Tensor, change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """A loop of at most one turn: unlike a branch, it updates the cache in place."""

    def turn(flagged: tuple[Tensor, Carry]) -> tuple[Tensor, Carry]:
        flag, before = flagged
        after = change(before)
        for old, new in zip(tree.flatten(before), tree.flatten(after), strict=True):
            if old is not None and not backend.fits(new, tuple(old.shape)):
                raise ValueError(
                    "Speculation feeds some positions twice, so a cache must have a "
                    "fixed place for each. Received: a cache that grew from "
                    f"{old.shape} to {new.shape}"
                )
        return ops.logical_not(flag), after

    return backend.while_loop(lambda flagged: flagged[0], turn, (condition, carry))[1]


def _accept_or_redraw(law: Tensor, drawn: list[Tensor], noise: Noise) -> Tensor:
    """Turns tokens drawn from other probabilities into draws from `law` `[R, V]`."""
    tokens, their_law = drawn
    their_law = ops.where(tokens[:, None] < 0, 0.0, their_law)
    p, q = (backend.gather_each(x, ops.maximum(tokens, 0)) for x in (law, their_law))
    accepted = ops.logical_and(
        noise.stream(_ACCEPT).uniforms()[:, 0] * q < p, tokens >= 0
    )
    rest = ops.maximum(law - their_law, 0.0)
    # Only rounding can reject a token and leave nothing over.
    rest = ops.where(ops.max(rest, axis=-1, keepdims=True) > 0.0, rest, law)
    return ops.where(accepted, tokens, draw(ops.log(rest), noise))


class DraftSpeculation(Speculation):
    """Guesses with a smaller model, under the same settings as the target."""

    needs_draft = True

    def _plan(
        self, search: Sampling, models: Models, state: Progress
    ) -> tuple[Tensor, Callable[[Carry], Carry]]:
        def speculate(carry: Carry) -> Carry:
            asked, guess, draft_cache = self._guess(search, models, carry)
            carry = self._check(search, models, carry, guess)
            # The draft must be given again the token that replaced its last good guess.
            resume = ops.minimum(asked, carry.state.index)
            return carry._replace(draft_cache=draft_cache, draft_index=resume)

        return True, speculate

    def _guess(
        self, search: Sampling, models: Models, carry: Carry
    ) -> tuple[Tensor, Guess, Tree]:
        start, draft, target = carry.state.index, models.draft, models.target
        assert draft is not None
        buffer = search.buffer(carry.state)
        if target.vocab_size is None:  # Eager code has not called it yet.
            target(buffer, carry.cache, start)
        drawn: tuple[Tensor, ...] = ()
        if search.noise(start) is not None:
            shape = (self.k + 1, ops.shape(buffer)[0])
            drawn = (
                ops.full(shape, -1, "int32"),
                ops.zeros((*shape, target.vocab_size), "float32"),
            )

        def unfinished(walk: Tree) -> Tensor:
            return ops.logical_and(walk[0] < start + self.k, search.running(walk[1]))

        def extend(walk: Tree) -> Tree:
            index, state, cache, drawn = walk
            logits, _, cache = draft(search.buffer(state), cache, index)
            if logits.shape[1] != target.vocab_size:
                raise ValueError(
                    "The draft model must have the target's vocabulary. Received: "
                    f"vocabulary sizes={target.vocab_size} and {logits.shape[1]}"
                )
            past, noise = search.past(state), search.noise(state.index)
            scores = search.process(logits, past)
            if noise is None:
                tokens = self.choose(scores, None)
            else:
                law = self.truncation.probabilities(scores)
                tokens = draw(ops.log(law), noise.stream(_GUESS))
                new = ops.where(search.active(state), tokens, -1), law
                drawn = tuple(
                    backend.update(old, x[None], state.index - start, axis=0)
                    for old, x in zip(drawn, new, strict=True)
                )
            # Before `start` the draft only catches up on tokens that it has missed.
            state = tree.map_structure(
                lambda old, new: (
                    None if old is None else ops.where(index < start, old, new)
                ),
                state,
                search.write(state, past, tokens, None),
            )
            return index + 1, state, cache, drawn

        sequences = carry.state.sequences._replace(log_probs=None)
        first = (
            carry.draft_index,
            carry.state._replace(sequences=sequences),
            carry.draft_cache,
            drawn,
        )
        asked, state, cache, drawn = backend.while_loop(unfinished, extend, first)
        return asked, Guess(search.buffer(state), *drawn), cache


class PromptLookup(Speculation):
    """Guesses that the history goes on as it did after its last few tokens before.

    The target draws its own token with the position's own random number, so the
    output is that of the base sampler with the same seed.
    """

    def __init__(self, *args: Any, ngram_size: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._ngram_size = ngram_size

    def advance(self, search: Any, models: Models, carry: Carry) -> Carry:
        if models.target.can_verify:
            return super().advance(search, models, carry)
        return loop.step(search, models, carry)  # One by one, guesses save nothing.

    def _plan(
        self, search: Sampling, models: Models, state: Progress
    ) -> tuple[Tensor, Callable[[Carry], Carry]]:
        task, buffer = search.task, search.buffer(state)
        offsets = positions(buffer) - state.index
        seen = ops.logical_and(ops.logical_or(task.kept, task.free), offsets < 0)
        found, tokens = history.continuation(buffer, seen, self._ngram_size, self.k)
        slots = ops.logical_and(
            task.free, ops.logical_and(offsets >= 0, offsets < self.k)
        )
        guesses = backend.gather(tokens, ops.clip(offsets[0], 0, self.k - 1), axis=1)
        guess = Guess(
            ops.where(ops.logical_and(slots, found[:, None]), guesses, buffer)
        )
        promising = ops.all(
            ops.logical_or(found, ops.logical_not(search.active(state)))
        )
        return promising, lambda carry: self._check(search, models, carry, guess)
