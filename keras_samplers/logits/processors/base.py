"""The protocol of all that changes logits, or ends a row, inside the loop."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_samplers._typing import Tensor, Tree
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import Params


class Stage(enum.IntEnum):
    """The order in which processors change the logits."""

    BIAS = enum.auto()
    PENALTY = enum.auto()
    SEQUENCE_PENALTY = enum.auto()
    BAN = enum.auto()
    FORCE = enum.auto()
    USER = enum.auto()
    CUT = enum.auto()


class Step(NamedTuple):
    """What a processor sees of R rows at one position."""

    context: Context
    state: Tree  # The processor's own, with the rows on axis 0.
    # float32 `[R, V]`, in `apply` if the processor `counts_tokens` and has no state:
    # the sum of `token_weights` for each token.
    token_counts: Tensor | None = None

    @property
    def history_length(self) -> Tensor:
        """int32 `[R, 1]`: the tokens so far, the prompt's included."""
        return _count(self.context.history_mask)

    @property
    def generated_length(self) -> Tensor:
        """int32 `[R, 1]`."""
        return _count(self.context.generated_mask)


class Completion(NamedTuple):
    """What a constraint says of some texts. Each field is bool `[R, n]`."""

    valid: Tensor  # Where it is not, no stop of any kind ends the row.
    final: Tensor  # Nothing can follow, so the row ends whatever its length.


IN_PROMPT = 2.0**-40


def token_weights(context: Context) -> tuple[Tensor, Tensor]:
    """The history's ids, padded with -1, and 1 or, in the prompt, almost 0 for each."""
    ids = ops.where(context.history_mask, context.token_ids, -1)
    return ids, ops.cast(context.generated_mask, "float32") + IN_PROMPT


def _count(mask: Tensor) -> Tensor:
    return ops.sum(ops.cast(mask, "int32"), axis=-1, keepdims=True)


class Processor:
    """A penalty, ban or stop, bound to R rows. Override the methods that it needs.

    An instance is made once for each trace, outside the loop, so the constructor is
    the place for work that no step changes. Every method is a pure function of
    tensors, and must leave alone a row whose params are off.

    Args:
        params: What `params_for` named, each with a value for every row on axis 0;
            and the tables that all rows share.
        stop_ids: int32 `[1, S]`, the ids that end a row, or `None`.
        vocab_size: `None` if only the first logits will tell.
        max_new_tokens: int32 `[R]`; `None` in `sample`, which has no limit.
    """

    stage = Stage.BAN
    counts_tokens = False
    """Whether `apply` reads `Step.token_counts`."""
    follows_history = False
    """Whether its state also follows the prompt. `init` then takes any history."""
    max_stops: int | None = 0
    """The most tokens for which `stops` is true in a row; `None` if any number."""

    def __init__(
        self,
        params: dict[str, Any],
        stop_ids: Tensor | None,
        vocab_size: int | None,
        max_new_tokens: Tensor | None,
    ) -> None:
        self.params, self.stop_ids, self._vocab_size = params, stop_ids, vocab_size
        self.max_new_tokens = max_new_tokens

    @staticmethod
    def params_for(*args: Any, **keywords: Any) -> Params:
        """The params for a sampler, from the keywords of this class that are on."""
        raise NotImplementedError

    def init(self, context: Context) -> Tree:
        """The state before the first token. It follows beams, and speculation.

        The history of `context` is each row's whole prompt.
        """
        return None

    def update(self, state: Tree, tokens: Tensor) -> Tree:
        """The state after each row has generated its one of `tokens` `[R]`."""
        return state

    def keep(self, state: Tree, tokens: Tensor) -> Tree:
        """As `update` for tokens of the prompt, if it `follows_history`."""
        return self.update(state, tokens)

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        """New logits `[R, V]`."""
        return logits

    def banned_ids(self, step: Step) -> Tensor | None:
        """Ids `[R, n]` to ban, padded with -1. All processors share one scatter."""
        return None

    def stops(self, tokens: Tensor, step: Step) -> Tensor | None:
        """bool `[R, n]`: whether each of the candidates `tokens` would end its row."""
        return None

    def may_stop(self, step: Step) -> Tensor | None:
        """bool `[R, 1]`: false overrules the `stops` of other processors."""
        return None

    def completion(self, tokens: Tensor | None, step: Step) -> Completion | None:
        """For the text with each of the candidates `tokens`; with `None`, as it is."""
        return None

    def hoist(self, build: Callable[[int], Tensor]) -> Callable[[int], Tensor]:
        """`build(vocab_size)`, run now and not at each step if that size is known."""
        if (known := self._vocab_size) is None:
            return build
        built = build(known)
        return lambda vocab_size: built if vocab_size == known else build(vocab_size)
