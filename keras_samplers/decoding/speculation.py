"""Speculative decoding: guess several tokens, then check them with one model call.

All rows move in step. A round ends at the first position where any row's token is
not the guess; rows that guessed right there keep their token. Each position has its
own random numbers and is decided in the same way wherever it falls in a round, so
neither the other rows nor the buffer's length change a token.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import loop
from keras_samplers.decoding.loop import Carry, Models
from keras_samplers.decoding.model import Model
from keras_samplers.decoding.result import RUNNING
from keras_samplers.decoding.sampling import Progress, Sampling, SamplingMethod
from keras_samplers.decoding.task import positions
from keras_samplers.logits import history
from keras_samplers.logits.draw import draw
from keras_samplers.logits.noise import Noise

_GUESS, _ACCEPT = 1, 2  # Streams of random numbers, besides a position's own.


class Guess(NamedTuple):
    token_ids: Tensor  # [R, T]: the buffer, with the guesses in it.
    # Only for guesses that were drawn.
    tokens: Tensor | None = None  # [k + 1, R], -1 for none.
    laws: Tensor | None = None  # [k + 1, R, V]: the probabilities drawn from.


class Speculation(SamplingMethod):
    """A sampling method whose loop takes up to `k + 1` tokens in a round."""

    speculates = True

    def __init__(self, *args: Any, k: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.k = k

    def step_bytes(self, vocab_size: int) -> int:
        return super().step_bytes(vocab_size) * (self.k + 1)

    def _fits(self, search: Sampling, model: Model, state: Progress) -> Tensor | None:
        """Whether the model can check a whole round at once; `None` if it never can."""
        buffer = search.buffer(state)
        sizes = buffer.shape[1], model.length
        if not model.can_verify or any(x is not None and x <= self.k for x in sizes):
            return None
        return state.index + self.k <= (model.length or ops.shape(buffer)[1] - 1)

    def _check(
        self, search: Sampling, model: Model, carry: Carry, guess: Guess, at_once: bool
    ) -> Carry:
        """Takes the target's tokens for as long as they are the guessed ones."""
        start, ahead, cache = carry.state.index, None, carry.cache
        if at_once:
            ahead, cache = model.verify(guess.token_ids, cache, start, self.k)

        def take(walk: tuple[Tensor, Progress, Tree]) -> tuple[Tensor, Progress, Tree]:
            _, state, cache = walk
            place = state.index - start
            if ahead is None:
                logits, cache = _feed(model, search.buffer(state), cache, state.index)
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
            more = ops.logical_and(loop.goes_on(search, model, after), place < self.k)
            return ops.logical_and(more, ops.logical_not(missed)), after, cache

        first = (
            ops.convert_to_tensor(True),
            carry.state,
            cache if ahead is None else None,
        )
        _, state, stepped = backend.while_loop(lambda walk: walk[0], take, first)
        return carry._replace(state=state, cache=stepped if ahead is None else cache)


def _feed(
    model: Model, tokens: Tensor, cache: Tree, index: Tensor
) -> tuple[Tensor, Tree]:
    logits, _, after = model(tokens, cache, index)
    for old, new in zip(tree.flatten(cache), tree.flatten(after), strict=True):
        if old is not None and not backend.fits(new, tuple(old.shape)):
            raise ValueError(
                "Speculation feeds some positions twice, so a cache must have a fixed "
                "place for each. Received: a cache that grew from "
                f"{tuple(old.shape)} to {tuple(new.shape)}"
            )
    return logits, after


def _either(
    condition: Tensor,
    then: Callable[[Carry], Carry],
    otherwise: Callable[[Carry], Carry],
    carry: Carry,
) -> Carry:
    """Two loops of at most one turn: unlike a branch, they update a cache in place."""
    for flag, change in ((ops.logical_not(condition), otherwise), (condition, then)):
        carry = backend.while_loop(
            lambda x: x[0], functools.partial(_once, change), (flag, carry)
        )[1]
    return carry


def _once(
    change: Callable[[Carry], Carry], flagged: tuple[Tensor, Carry]
) -> tuple[Tensor, Carry]:
    return ops.logical_not(flagged[0]), change(flagged[1])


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

    def advance(self, search: Any, models: Models, carry: Carry) -> Carry:
        model, fits = models.target, self._fits(search, models.target, carry.state)
        asked, guess, draft_cache = self._guess(search, models, carry)
        at_once, in_turn = (
            functools.partial(self._check, search, model, guess=guess, at_once=flag)
            for flag in (True, False)
        )
        carry = (
            in_turn(carry) if fits is None else _either(fits, at_once, in_turn, carry)
        )
        # The draft must be given again the token that replaced its last good guess.
        resume = ops.minimum(asked, carry.state.index)
        return carry._replace(draft_cache=draft_cache, draft_index=resume)

    def _guess(
        self, search: Sampling, models: Models, carry: Carry
    ) -> tuple[Tensor, Guess, Tree]:
        start, draft, target = carry.state.index, models.draft, models.target
        assert draft is not None
        buffer = search.buffer(carry.state)
        vocab_size = target.vocabulary(buffer, carry.cache, start)
        drawn: tuple[Tensor, ...] = ()
        end = start + self.k
        if search.noise(start) is not None:
            end += 1  # The position after the guesses is decided like any other.
            shape = (self.k + 1, ops.shape(buffer)[0])
            drawn = (
                ops.full(shape, -1, "int32"),
                ops.zeros((*shape, vocab_size), "float32"),
            )

        def unfinished(walk: Tree) -> Tensor:
            return ops.logical_and(walk[0] < end, loop.goes_on(search, draft, walk[1]))

        def extend(walk: Tree) -> Tree:
            index, state, cache, drawn = walk
            logits, cache = _feed(draft, search.buffer(state), cache, index)
            if logits.shape[1] != vocab_size:
                raise ValueError(
                    "The draft model must have the target's vocabulary. Received: "
                    f"vocabulary sizes={vocab_size} and {logits.shape[1]}"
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
        state, step = carry.state, functools.partial(loop.step, search, models)
        if (fits := self._fits(search, models.target, state)) is None:
            return step(carry)  # Checked one by one, guesses save nothing.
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
        check = functools.partial(
            self._check, search, models.target, guess=guess, at_once=True
        )
        return _either(ops.logical_and(fits, promising), check, step, carry)
