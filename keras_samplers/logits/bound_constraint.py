"""A constraint that is bound to a vocabulary, as a `LogitsProcessor`."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import keras

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.table_layout import TokenTable
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import Context, LogitsProcessor
from keras_samplers.logits.processors import token_automaton
from keras_samplers.logits.scores import sanitize


class _Bindable(Protocol):
    """What this module needs of a `Constraint`, which lies in a higher package."""

    def bind(
        self, token_bytes: list[bytes], stop_token_ids: list[int]
    ) -> LogitsProcessor: ...


@keras.saving.register_keras_serializable(package="keras_samplers")
class BoundConstraint(LogitsProcessor):
    """The processor that `Constraint.bind` returns.

    A sampler does not call it. It feeds the processor's token table to its program as
    an input, and keeps the automaton's state from step to step.

    Args:
        token_table: The constraint's table for these tokens.
        constraint: The constraint. It and the other arguments serve to save the
            processor, which is bound again when it is loaded.
        token_bytes: The bytes that each id adds to a text.
        stop_ids: The ids that end a text.
    """

    _token_table: TokenTable

    def __init__(
        self,
        token_table: TokenTable,
        constraint: _Bindable,
        token_bytes: list[bytes],
        stop_ids: list[int],
    ) -> None:
        self._token_table = token_table
        self._constraint = constraint
        self._token_bytes = token_bytes
        self._stop_ids = stop_ids

    def __call__(self, logits: Tensor, context: Context) -> Tensor:
        """Masks `logits` for a caller that keeps no state, by replaying its tokens."""
        logits, context = keras.tree.map_structure(
            keras.ops.convert_to_tensor, (logits, context)
        )
        table, _ = token_automaton.join_tables((self._token_table,), shared=False)
        chain = Chain(table, (), None, logits.shape[-1])
        return chain.apply(sanitize(logits), chain.replay(context), context)

    def get_config(self) -> dict[str, Any]:
        hex_tokens = (token.hex() or "-" for token in self._token_bytes)
        return {
            "constraint": keras.saving.serialize_keras_object(self._constraint),
            "token_bytes": " ".join(hex_tokens),
            "stop_token_ids": list(self._stop_ids),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        hex_tokens = config["token_bytes"].split()
        token_bytes = [bytes.fromhex(token.strip("-")) for token in hex_tokens]
        constraint = keras.saving.deserialize_keras_object(config["constraint"])
        return constraint.bind(token_bytes, config["stop_token_ids"])

    def __reduce__(self) -> tuple[Callable[..., LogitsProcessor], tuple[object, ...]]:
        return self._constraint.bind, (self._token_bytes, self._stop_ids)

    def __repr__(self) -> str:
        return f"{self._constraint}.bind(...)"
