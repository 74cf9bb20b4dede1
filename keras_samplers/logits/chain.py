"""Runs the processors that a batch has params for, in the order of the registry.

The params and tables of a processor are named `ClassName.name`, so those names alone
determine which processors a program has.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from keras import tree

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.logits.logits_processor import Context, LogitsProcessor
from keras_samplers.logits.processors.base import (
    Processor,
    ProcessorStep,
    token_weights,
)
from keras_samplers.logits.processors.registry import (
    ADJUSTMENTS,
    PROCESSORS,
    processor_class,
)
from keras_samplers.logits.processors.user import UserProcessor
from keras_samplers.logits.scatter import scatter
from keras_samplers.logits.scores import BANNED

# Bans and token counts are summed into one `[R, V]` tensor. This outweighs any count.
_BAN_WEIGHT = -(2.0**40)


class Chain:
    """Several processors, used as one. Its state is a tuple of their states.

    Args:
        params: The batch's params for R rows, and its tables.
        user_processors: The sampler's `processors`.
        stop_ids: int32 `[1, S]`, the ids that end a row, or `None`.
        vocab_size: `None` if it is unknown until the first logits are computed.
        max_new_tokens: int32 `[R]`, or `None`.

    Attributes:
        changes_logits: Whether `apply` does anything.
        max_stops: The most tokens that can end a row at one step, or `None` if there is
            no bound.
    """

    def __init__(
        self,
        params: Mapping[str, Tensor],
        user_processors: Sequence[LogitsProcessor],
        stop_ids: Tensor | None,
        vocab_size: int | None,
        max_new_tokens: Tensor | None = None,
    ) -> None:
        params_by_class = _split_by_processor(params)
        self._processors: list[Processor] = []
        for cls in PROCESSORS:
            if cls is UserProcessor:
                padding = params.get("padding")
                self._processors += [UserProcessor(x, padding) for x in user_processors]
            elif cls in params_by_class:
                self._processors.append(
                    cls(params_by_class[cls], stop_ids, vocab_size, max_new_tokens)
                )
        self._stop_ids = stop_ids
        self.changes_logits = any(map(_changes_logits, self._processors))
        self.max_stops = self._count_stops()

    def __bool__(self) -> bool:
        return bool(self._processors)

    def init(self, context: Context, prompts: Callable[[], Context]) -> Tree:
        """Returns the state before the first step.

        Args:
            context: What precedes the first step. A longer prompt goes on after it.
            prompts: Returns the context that holds each row's whole prompt.
        """
        prompts = functools.cache(prompts)
        return tuple(
            processor.init(context if processor.follows_history else prompts())
            for processor in self._processors
        )

    def update(
        self,
        state: Tree,
        tokens: Tensor,
        written: Tensor,
        prompt: Callable[[], Tensor] | None = None,
    ) -> Tree:
        """Returns the state after one position.

        Args:
            state: The state before that position.
            tokens: int32 `[R]`, the tokens that were chosen.
            written: bool `[R]`, the rows in which the chosen token was written.
            prompt: Returns int32 `[R]`: the prompt's token at this position, or -1 in a
                row whose prompt has none there.
        """
        prompt_tokens = None if prompt is None else functools.cache(prompt)
        new_states = []
        for processor, current in zip(self._processors, state, strict=True):
            if current is not None:
                updated = processor.update(current, tokens)
                current = _select_rows(written, updated, current)
                if processor.follows_history and prompt_tokens is not None:
                    in_prompt = prompt_tokens() >= 0
                    updated = processor.update_in_prompt(current, prompt_tokens())
                    current = _select_rows(in_prompt, updated, current)
            new_states.append(current)
        return tuple(new_states)

    def apply(self, logits: Tensor, state: Tree, context: Context) -> Tensor:
        """Returns the logits `[R, V]` after all the processors."""
        steps = self._steps(state, context)
        ban_lists = (processor.banned_ids(step) for processor, step in steps)
        bans = [ids for ids in ban_lists if ids is not None]
        counts = _counts_and_bans(context, steps, bans, logits.shape[-1])
        bans_pending = bool(bans)
        for processor, step in steps:
            if bans_pending and not isinstance(processor, ADJUSTMENTS):
                logits = ops.where(counts < 0.0, BANNED, logits)
                bans_pending = False
            logits = processor.apply(logits, step._replace(token_counts=counts))
        return ops.where(counts < 0.0, BANNED, logits) if bans_pending else logits

    def stops(self, tokens: Tensor, state: Tree, context: Context) -> Tensor:
        """Returns bool `[R, n]`: whether each of `tokens` would end its row."""
        stops = is_among(tokens, self._stop_ids)
        steps = self._steps(state, context)
        answers = (processor.stops(tokens, step) for processor, step in steps)
        matches = [match for match in answers if match is not None]
        if matches:
            for processor, step in steps:
                if (may_stop := processor.may_stop(step)) is not None:
                    matches = [ops.logical_and(match, may_stop) for match in matches]
        for match in matches:
            stops = ops.logical_or(stops, match)
        for processor, step in steps:
            if (completion := processor.completion(tokens, step)) is not None:
                valid_stops = ops.logical_and(stops, completion.valid)
                stops = ops.logical_or(valid_stops, completion.final)
        return stops

    def ends_at_once(self, state: Tree, context: Context) -> Tensor | None:
        """Returns bool `[R]`: the rows whose constraint allows only the empty text.

        It returns `None` if the chain has no constraint.
        """
        for processor, step in self._steps(state, context):
            if (completion := processor.completion(None, step)) is not None:
                return completion.final[:, 0]
        return None

    def forced_tokens(self, state: Tree, count: int) -> Tensor | None:
        """Returns `Processor.forced_tokens`, or `None` if there is no constraint."""
        for processor, current in zip(self._processors, state, strict=True):
            if (tokens := processor.forced_tokens(current, count)) is not None:
                return tokens
        return None

    def replay(self, context: Context) -> Tree:
        """Rebuilds the state from the whole history, for a caller that keeps none."""
        not_generated = ops.logical_not(context.generated_mask)
        prompt_mask = ops.logical_and(context.history_mask, not_generated)
        prompts = Context(context.token_ids, prompt_mask, ops.zeros_like(prompt_mask))
        state = tuple(
            None if processor.follows_history else processor.init(prompts)
            for processor in self._processors
        )
        if any(leaf is not None for leaf in tree.flatten(state)):
            state = self._update_with_generated(state, context)
        return tuple(
            processor.init(context) if processor.follows_history else replayed
            for processor, replayed in zip(self._processors, state, strict=True)
        )

    def _update_with_generated(self, state: Tree, context: Context) -> Tree:
        """Updates `state` with each generated token of `context` in turn."""
        generated = context.generated_mask

        def advance(carry: tuple[Tensor, Tree]) -> tuple[Tensor, Tree]:
            index, state = carry
            tokens = backend.gather(context.token_ids, index, 1)
            written = backend.gather(generated, index, 1)
            return index + 1, self.update(state, tokens, written)

        start = ops.zeros((), "int32")
        lengths = ops.arange(ops.shape(generated)[1]) + 1
        end = ops.max(ops.where(generated, lengths, 0))
        _, state = backend.while_loop(
            lambda carry: carry[0] < end, advance, (start, state)
        )
        return state

    def _steps(
        self, state: Tree, context: Context
    ) -> list[tuple[Processor, ProcessorStep]]:
        return [
            (processor, ProcessorStep(context, processor_state))
            for processor, processor_state in zip(self._processors, state, strict=True)
        ]

    def _count_stops(self) -> int | None:
        total = 0 if self._stop_ids is None else self._stop_ids.shape[1]
        for processor in self._processors:
            if total is None or processor.max_stops is None:
                return None
            total += processor.max_stops
        return total


def _split_by_processor(
    params: Mapping[str, Tensor],
) -> dict[type[Processor], dict[str, Tensor]]:
    """Undoes `Processor.qualify`. Params of the search itself have no prefix."""
    params_by_class: dict[type[Processor], dict[str, Tensor]] = defaultdict(dict)
    for key, value in params.items():
        class_name, dot, name = key.partition(".")
        if dot:
            params_by_class[processor_class(class_name)][name] = value
    return params_by_class


def _changes_logits(processor: Processor) -> bool:
    cls = type(processor)
    overrides_apply = cls.apply is not Processor.apply
    return overrides_apply or cls.banned_ids is not Processor.banned_ids


def _counts_and_bans(
    context: Context,
    steps: list[tuple[Processor, ProcessorStep]],
    bans: list[Tensor],
    vocab_size: int,
) -> Tensor:
    """Returns `ProcessorStep.token_counts`, with negative entries for the `bans`.

    It returns `None` if there is nothing to count or to ban.
    """
    id_lists = list(bans)
    weights = [ops.zeros_like(ids, dtype="float32") + _BAN_WEIGHT for ids in bans]
    if any(processor.counts_tokens and step.state is None for processor, step in steps):
        history_ids, history_weights = token_weights(context)
        id_lists.append(history_ids)
        weights.append(history_weights)
    if not id_lists:
        return None
    all_ids = ops.concatenate(id_lists, axis=1)
    return scatter(all_ids, ops.concatenate(weights, axis=1), vocab_size)


def _select_rows(rows: Tensor, new_state: Tree, old_state: Tree) -> Tree:
    """Returns `new_state` where `rows`, bool `[R]`, is true, and else `old_state`."""

    def select(new: Tensor | None, old: Tensor | None) -> Tensor | None:
        if old is None:
            return None
        trailing_axes = [1] * (len(old.shape) - 1)
        return ops.where(ops.reshape(rows, (-1, *trailing_axes)), new, old)

    return tree.map_structure(select, new_state, old_state)


def is_among(tokens: Tensor, ids: Tensor | None) -> Tensor:
    """Whether each of `tokens`, of any shape, is one of `ids` `[1, S]`."""
    if ids is None:
        return ops.zeros_like(tokens, dtype="bool")
    return ops.any(tokens[..., None] == ids[0], axis=-1)
