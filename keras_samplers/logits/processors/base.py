"""The base class of everything that changes logits, or ends a row, inside the loop."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.params import Params

Value = TypeVar("Value")

# What a token of the prompt adds to a count. It shows that the token has occurred, and
# is too small to change how often it was generated.
PROMPT_TOKEN_WEIGHT = 2.0**-40


class ProcessorStep(NamedTuple):
    """What a processor sees of R rows at one position.

    Attributes:
        context: The tokens so far.
        state: This processor's state, with the rows on axis 0.
        token_counts: float32 `[R, V]`, the sum of `token_weights` for each token. It is
            set in `apply`, for a processor that `counts_tokens` and has no state.
    """

    context: Context
    state: Tree
    token_counts: Tensor | None = None

    @property
    def history_length(self) -> Tensor:
        """int32 `[R, 1]`: the number of tokens so far, including the prompt."""
        return _count(self.context.history_mask)

    @property
    def generated_length(self) -> Tensor:
        """int32 `[R, 1]`: the number of tokens generated so far."""
        return _count(self.context.generated_mask)


class Completion(NamedTuple):
    """A constraint's verdict on some texts. Each field is bool `[R, n]`."""

    valid: Tensor  # The text is complete. Otherwise no stop of any kind ends the row.
    final: Tensor  # Nothing can follow, so the row ends whatever its length.


def token_weights(context: Context) -> tuple[Tensor, Tensor]:
    """Returns the history's ids, padded with -1, and what each adds to its count.

    A generated token adds 1, and a token of the prompt `PROMPT_TOKEN_WEIGHT`.
    """
    ids = ops.where(context.history_mask, context.token_ids, -1)
    return ids, ops.cast(context.generated_mask, "float32") + PROMPT_TOKEN_WEIGHT


def _count(mask: Tensor) -> Tensor:
    return ops.sum(ops.cast(mask, "int32"), axis=-1, keepdims=True)


class Processor:
    """A penalty, ban or stop for a batch of R rows.

    A subclass overrides the methods that it needs, and is listed in `registry.py`.

    An instance is made once for each trace, outside the loop, so the constructor is
    the place for work that is the same at every step. Every method is a pure function
    of tensors, and must have no effect on a row whose params are off.

    Args:
        params: The params that `params_for` named, each with a value for every row on
            axis 0; and the tables that all rows share.
        stop_ids: int32 `[1, S]`, the ids that end a row, or `None`.
        vocab_size: `None` if it is unknown until the first logits are computed.
        max_new_tokens: int32 `[R]`; `None` in `sample`, which has no limit.
    """

    counts_tokens = False
    """Whether `apply` reads `ProcessorStep.token_counts`."""
    follows_history = False
    """Whether its state also follows the prompt. `init` must then take any history."""
    max_stops: int | None = 0
    """The most tokens for which `stops` is true in one row; `None` for no bound."""

    def __init__(
        self,
        params: Mapping[str, Tensor],
        stop_ids: Tensor | None,
        vocab_size: int | None,
        max_new_tokens: Tensor | None,
    ) -> None:
        self.params = params
        self.stop_ids = stop_ids
        self.vocab_size = vocab_size
        self.max_new_tokens = max_new_tokens

    @staticmethod
    def params_for(*args: Any, **keywords: Any) -> Params:
        """Converts a sampler's settings for this processor to its params, by name.

        A setting that is at its default, or empty, is not passed. If that leaves
        none, this method is not called.
        """
        raise NotImplementedError

    @classmethod
    def qualify(cls, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Prefixes the names of params or tables with `ClassName.`, for a `Batch`.

        `Chain` runs this processor if a batch has any such name, and passes the values
        to the constructor without the prefix.
        """
        return {f"{cls.__name__}.{name}": value for name, value in inputs.items()}

    def init(self, context: Context) -> Tree:
        """Returns the state before the first token, or `None` to keep no state.

        The history in `context` is each row's whole prompt. The state is reordered with
        beams, and rolled back under speculation.
        """
        return None

    def update(self, state: Tree, tokens: Tensor) -> Tree:
        """Returns the state after the rows have generated `tokens` `[R]`."""
        return state

    def update_in_prompt(self, state: Tree, tokens: Tensor) -> Tree:
        """Like `update`, for tokens of the prompt. Called if it `follows_history`."""
        return self.update(state, tokens)

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        """Returns the new logits `[R, V]`."""
        return logits

    def banned_ids(self, step: ProcessorStep) -> Tensor | None:
        """Returns ids `[R, n]` to ban, padded with -1.

        This is cheaper than `apply` for a few ids: all processors share one scatter.
        """
        return None

    def stops(self, tokens: Tensor, step: ProcessorStep) -> Tensor | None:
        """Returns bool `[R, n]`: whether each of `tokens` would end its row."""
        return None

    def may_stop(self, step: ProcessorStep) -> Tensor | None:
        """Returns bool `[R, 1]`. False overrules the `stops` of other processors."""
        return None

    def completion(
        self, tokens: Tensor | None, step: ProcessorStep
    ) -> Completion | None:
        """Judges each row's text with each of the candidates `tokens` appended.

        If `tokens` is `None`, it judges the text as it is.
        """
        return None

    def forced_tokens(self, state: Tree, count: int) -> Tensor | None:
        """Returns int32 `[R, count]`: the tokens of a text that must come next.

        They are padded with -1, and serve as a draft, so they need not be certain.
        """
        return None

    def precompute(self, build: Callable[[int], Tensor]) -> Callable[[int], Tensor]:
        """Moves `build(vocab_size)` out of the loop, if that size is already known.

        Returns:
            A function to call at each step in place of `build`.
        """
        known_size = self.vocab_size
        if known_size is None:
            return build
        result = build(known_size)
        return lambda size: result if size == known_size else build(size)
