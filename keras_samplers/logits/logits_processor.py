"""The base class for the user's own changes to logits."""

import inspect
from typing import Any, NamedTuple, Self

from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.datatypes.table_layout import TokenTable


class Context(NamedTuple):
    """What came before the token that is being chosen. Each field is `[R, T]`.

    Read the fields by name, since more may be added.
    """

    token_ids: Tensor  # int32
    history_mask: Tensor  # bool: the prompt and the output so far, without padding.
    generated_mask: Tensor  # bool: the output alone.


class LogitsProcessor:
    """The base class for your own changes to the logits of each step.

    Pass instances as a sampler's `processors`. They run inside the compiled loop,
    after the built-in penalties and bans, so write them in `keras.ops`. To be saved,
    a subclass needs `get_config` and `keras.saving.register_keras_serializable`.

    To keep state for each row, define `init_state` and `update_state`. The state
    follows beams, and rolls back under speculation.

    Call arguments:
        logits: float32 `[rows, vocabulary]`. In a beam search these are
            log-probabilities, and each beam is a row.
        context: Has `token_ids`, `history_mask` (prompt and output so far) and
            `generated_mask` (output alone), each `[rows, length]`.
        state: Passed only if the subclass defines `init_state`.

    Example:

    >>> class OnlyEven(ks.LogitsProcessor):
    ...     def __call__(self, logits, context):
    ...         even = np.arange(logits.shape[-1]) % 2 == 0
    ...         return keras.ops.where(even, logits, -np.inf)
    >>> sampler = ks.RandomSampler(processors=[OnlyEven()])
    >>> sampler.distribution(logits=[0.0, 0.0, 0.0, 0.0]).numpy()
    array([0.5, 0. , 0.5, 0. ], dtype=float32)
    """

    _token_table: TokenTable | None = None  # Only a bound constraint has one.

    def __call__(self, logits: Tensor, context: Context) -> Tensor:
        """Returns new logits of the same shape. `-inf` bans a token."""
        raise NotImplementedError(f"{type(self).__name__} must define `__call__`.")

    def init_state(self, context: Context) -> Tree:
        """Returns the first state: a tree of tensors, with the rows on axis 0.

        The history in `context` is each row's prompt.
        """
        return None

    def update_state(self, state: Tree, token_ids: Tensor) -> Tree:
        """Returns the state after the rows have generated `token_ids` `[rows]`.

        The state must keep its structure, shapes and dtypes.
        """
        return state

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments. A subclass with any must override it."""
        is_overridden = type(self).get_config is not LogitsProcessor.get_config
        if not is_overridden and inspect.signature(type(self)).parameters:
            raise NotImplementedError(
                f"{type(self).__name__} takes arguments, so it must define "
                "`get_config` to be saved."
            )
        return {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes a new processor from the result of `get_config`."""
        return cls(**config)
