"""A constraint together with a vocabulary, as a `LogitsProcessor`."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from keras_samplers import _checks
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor
from keras_samplers.constraints import token_table
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import Context, LogitsProcessor
from keras_samplers.logits.processors import token_automaton
from keras_samplers.logits.scores import sanitize


@keras.saving.register_keras_serializable(package="keras_samplers")
class BoundConstraint(LogitsProcessor):
    """What `Constraint.bind` returns.

    A sampler takes its table as an input, and keeps its state from step to step.
    """

    def __init__(
        self,
        constraint: Constraint,
        token_bytes: Sequence[bytes | None],
        stop_token_ids: Any,
    ) -> None:
        if not _checks.is_list(token_bytes) or not all(
            isinstance(x, bytes | None) for x in token_bytes
        ):
            expected = "a list with the `bytes` of each id, or None for a special token"
            raise TypeError(complaint("token_bytes", expected, token_bytes))
        ids = [stop_token_ids] if _checks.is_integer(stop_token_ids) else stop_token_ids
        self._stop_ids = _checks.id_list("stop_token_ids", ids) or []
        self._constraint, self._token_bytes = (
            constraint,
            [x or b"" for x in token_bytes],
        )
        size = max(self._stop_ids, default=-1) + 1
        if size > 2 * len(token_bytes) + 2**16:
            expected = f"near the vocabulary's {len(token_bytes)} ids"
            raise ValueError(complaint("stop_token_ids", expected, stop_token_ids))
        vocabulary = Vocabulary(self._token_bytes + [b""] * (size - len(token_bytes)))
        self._token_table = token_table.table_for(
            constraint, vocabulary, self._stop_ids
        )

    def __call__(self, logits: Tensor, context: Context) -> Tensor:
        """For a caller that keeps no state, it reads the generated tokens again."""
        logits, context = keras.tree.map_structure(
            keras.ops.convert_to_tensor, (logits, context)
        )
        table, _ = token_automaton.joined((self._token_table,), shared=False)
        chain = Chain(table, (), None, logits.shape[-1])
        return chain.apply(sanitize(logits), chain.replay(context), context)

    def get_config(self) -> dict[str, Any]:
        return {
            "constraint": keras.saving.serialize_keras_object(self._constraint),
            "token_bytes": " ".join(x.hex() or "-" for x in self._token_bytes),
            "stop_token_ids": list(self._stop_ids),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(
            keras.saving.deserialize_keras_object(config["constraint"]),
            [bytes.fromhex(x.strip("-")) for x in config["token_bytes"].split()],
            config["stop_token_ids"],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self._constraint.bind, (self._token_bytes, self._stop_ids)

    def __repr__(self) -> str:
        return f"{self._constraint}.bind(...)"
