"""Runs the processors that a batch has params for, in order.

The params and tables of a processor are named `ClassName.name`, so those names alone
say which processors a program has.
"""

import functools
import importlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras import ops, tree

from keras_samplers import backend
from keras_samplers._keywords import KEYWORDS
from keras_samplers._typing import Tensor, Tree
from keras_samplers.logits.blocks import scatter
from keras_samplers.logits.logits_processor import Context, LogitsProcessor
from keras_samplers.logits.params import Params
from keras_samplers.logits.processors.base import Processor, Stage, Step, token_weights
from keras_samplers.logits.processors.user import UserProcessor
from keras_samplers.logits.scores import BANNED

_BAN = -(2.0**40)  # Bans and token counts are summed into one `[R, V]` tensor.


def _processor_class(name: str) -> type[Processor]:
    module = re.sub(r"\B([A-Z])", r"_\1", name).lower()
    return getattr(importlib.import_module(f"{__package__}.processors.{module}"), name)


def processor_params(settings: Mapping[str, Any]) -> Params:
    """The params for those of `KEYWORDS` that are on in a sampler's `settings`."""
    on: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, keyword in KEYWORDS.items():
        if settings[name] not in (keyword.default, [], {}):
            on[keyword.processor][name] = settings[name]
    return {
        f"{owner}.{name}": param
        for owner, keywords in on.items()
        for name, param in _processor_class(owner).params_for(**keywords).items()
    }


class Chain:
    """Several processors as one. Its state is a tuple of theirs.

    Args:
        params: The batch's params for R rows, and its tables.
        user_processors: The sampler's `processors`.
        stop_ids: int32 `[1, S]`, the ids that end a row, or `None`.
        vocab_size: `None` if only the first logits will tell.
        max_new_tokens: int32 `[R]`, or `None`.

    Attributes:
        changes_logits: Whether `apply` does anything.
        max_stops: The most tokens that can end a row at one step; `None` if any number.
    """

    def __init__(
        self,
        params: dict[str, Any],
        user_processors: Sequence[LogitsProcessor],
        stop_ids: Tensor | None,
        vocab_size: int | None,
        max_new_tokens: Tensor | None = None,
    ) -> None:
        by_owner: dict[str, dict[str, Any]] = defaultdict(dict)
        for key in sorted(params):
            owner, dot, name = key.partition(".")
            if dot:
                by_owner[owner][name] = params[key]
        processors = [
            *(
                _processor_class(k)(x, stop_ids, vocab_size, max_new_tokens)
                for k, x in by_owner.items()
            ),
            *(UserProcessor(x, params.get("padding")) for x in user_processors),
        ]
        self._processors = sorted(processors, key=lambda processor: processor.stage)
        self._stop_ids = stop_ids
        self.changes_logits = any(
            getattr(type(processor), method) is not getattr(Processor, method)
            for processor in processors
            for method in ("apply", "banned_ids")
        )
        counts: list[Any] = [processor.max_stops for processor in processors]
        counts += [] if stop_ids is None else [stop_ids.shape[1]]
        self.max_stops: int | None = None if None in counts else sum(counts)

    def __bool__(self) -> bool:
        return bool(self._processors)

    def init(self, context: Context, prompts: Callable[[], Context]) -> Tree:
        """`context` precedes the first step, and `prompts()` each row's first token."""
        whole = functools.cache(prompts)
        return tuple(
            x.init(context if x.follows_history else whole()) for x in self._processors
        )

    def update(
        self,
        state: Tree,
        tokens: Tensor,
        written: Tensor,
        prompt: Callable[[], Tensor] | None = None,
    ) -> Tree:
        """The state after `tokens` `[R]`, in the rows where one was `written`.

        `prompt()` gives the prompts' own tokens at this position, and -1 for none.
        """
        after, given = [], prompt and functools.cache(prompt)
        for x, own in zip(self._processors, state, strict=True):
            if own is not None:
                own = _where(written, x.update(own, tokens), own)
            if own is not None and x.follows_history and given:
                own = _where(given() >= 0, x.keep(own, given()), own)
            after.append(own)
        return tuple(after)

    def apply(self, logits: Tensor, state: Tree, context: Context) -> Tensor:
        """Logits `[R, V]` after all the processors."""
        steps = self._steps(state, context)
        bans = [ids for x, step in steps if (ids := x.banned_ids(step)) is not None]
        counts = self._counts_and_bans(context, steps, bans, logits.shape[-1])
        for processor, step in steps:
            if bans and processor.stage >= Stage.BAN:
                logits, bans = ops.where(counts < 0.0, BANNED, logits), []
            logits = processor.apply(logits, step._replace(token_counts=counts))
        return ops.where(counts < 0.0, BANNED, logits) if bans else logits

    def stops(self, tokens: Tensor, state: Tree, context: Context) -> Tensor:
        """bool `[R, n]`: whether each of the candidates `tokens` would end its row."""
        stops, steps = is_among(tokens, self._stop_ids), self._steps(state, context)
        found = [own for x, step in steps if (own := x.stops(tokens, step)) is not None]
        for processor, step in steps if found else ():
            if (allowed := processor.may_stop(step)) is not None:
                found = [ops.logical_and(own, allowed) for own in found]
        for own in found:
            stops = ops.logical_or(stops, own)
        for processor, step in steps:
            if (text := processor.completion(tokens, step)) is not None:
                stops = ops.logical_or(ops.logical_and(stops, text.valid), text.final)
        return stops

    def ends_at_once(self, state: Tree, context: Context) -> Tensor | None:
        """bool `[R]`: where only the empty text is valid. `None` if nowhere."""
        for processor, step in self._steps(state, context):
            if (text := processor.completion(None, step)) is not None:
                return text.final[:, 0]
        return None

    def replay(self, context: Context) -> Tree:
        """The state after the generated tokens, for a caller that has kept none."""
        generated = context.generated_mask
        prompt = ops.logical_and(context.history_mask, ops.logical_not(generated))
        start = Context(context.token_ids, prompt, ops.zeros_like(prompt))
        state = tuple(
            None if x.follows_history else x.init(start) for x in self._processors
        )
        if any(leaf is not None for leaf in tree.flatten(state)):
            state = self._through_generated(state, context)
        return tuple(
            x.init(context) if x.follows_history else own
            for x, own in zip(self._processors, state, strict=True)
        )

    def _through_generated(self, state: Tree, context: Context) -> Tree:
        generated = context.generated_mask

        def update(loop: tuple[Tensor, Tree]) -> tuple[Tensor, Tree]:
            own = (
                backend.gather(x, loop[0], 1) for x in (context.token_ids, generated)
            )
            return loop[0] + 1, self.update(loop[1], *own)

        first = ops.zeros((), "int32"), state
        length = ops.max(
            ops.where(generated, ops.arange(ops.shape(generated)[1]) + 1, 0)
        )
        return backend.while_loop(lambda loop: loop[0] < length, update, first)[1]

    def _steps(self, state: Tree, context: Context) -> list[tuple[Processor, Step]]:
        pairs = zip(self._processors, state, strict=True)
        return [(processor, Step(context, own)) for processor, own in pairs]

    def _counts_and_bans(
        self, context: Context, steps: list[Any], bans: list[Tensor], vocab_size: int
    ) -> Tensor:
        """`Step.token_counts`, but negative where banned; `None` if none is needed."""
        ids = list(bans)
        values = [ops.zeros_like(x, dtype="float32") + _BAN for x in bans]
        if any(x.counts_tokens and step.state is None for x, step in steps):
            own_ids, weights = token_weights(context)
            ids, values = [*ids, own_ids], [*values, weights]
        if not ids:
            return None
        all_ids, all_values = (ops.concatenate(x, axis=1) for x in (ids, values))
        return scatter(all_ids, all_values, vocab_size)


def _where(rows: Tensor, new: Tree, old: Tree) -> Tree:
    def choose(x: Tensor | None, y: Tensor | None) -> Tensor | None:
        if y is None:
            return None
        return ops.where(ops.reshape(rows, (-1, *[1] * (len(y.shape) - 1))), x, y)

    return tree.map_structure(choose, new, old)


def is_among(tokens: Tensor, ids: Tensor | None) -> Tensor:
    """Whether each of `tokens`, of any shape, is one of `ids` `[1, S]`."""
    if ids is None:
        return ops.zeros_like(tokens, dtype="bool")
    return ops.any(tokens[..., None] == ids[0], axis=-1)
