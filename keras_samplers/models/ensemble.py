"""Several language models as one."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.ensemble import check_vocabularies, ensemble, mix, shares
from keras_samplers.decoding.model import Stepper
from keras_samplers.decoding.task import Task
from keras_samplers.models import hub
from keras_samplers.models.adapter import Adapter, Binding, Fan, shared_context
from keras_samplers.models.prompts import Prompts
from keras_samplers.models.text import Codec


@keras.saving.register_keras_serializable(package="keras_samplers")
class Ensemble(keras.Model):
    """Its logits are the log of the weighted mean of its members' probabilities."""

    def __init__(
        self, members: Sequence[keras.Model], proportions: Any, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.members = list(members)
        self.shares = tuple(shares(proportions, len(members)))
        self.built = all(member.built for member in members)

    def call(self, inputs: Tree, training: bool | None = None) -> Tensor:
        return mix([x(inputs, training=training) for x in self.members], self.shares)

    def get_config(self) -> dict[str, Any]:
        members = [hub.serialize_model(member) for member in self.members]
        return {"name": self.name, "members": members, "proportions": list(self.shares)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        members = keras.saving.deserialize_keras_object(config["members"])
        return cls(**config | {"members": members})


def check_same_tokens(codecs: Sequence[Codec | None], who: str) -> None:
    """Vocabularies of one size may still number their tokens differently."""
    known = [codec.spellings for codec in codecs if codec is not None]
    for other in known[1:]:
        for token, pair in enumerate(zip(known[0], other, strict=False)):
            if pair[0] != pair[1]:
                raise ValueError(
                    f"{who} must share one vocabulary. "
                    f"Received: id {token} is {pair[0]!r} and {pair[1]!r}"
                )


class EnsembleAdapter(Adapter):
    def __init__(self, members: Sequence[Adapter], shares: Sequence[float]) -> None:
        check_vocabularies([member.vocab_size for member in members])
        if len({member.seq2seq for member in members}) > 1:
            raise ValueError(
                "The members of an ensemble must be all causal or all seq2seq. "
                f"Received: seq2seq={[member.seq2seq for member in members]}"
            )
        self._members, self._shares = members, shares
        self.vocab_size, self.seq2seq = members[0].vocab_size, members[0].seq2seq
        self.context = shared_context(members)
        self.shortest = max(member.shortest for member in members)
        self.xla_rows = max(member.xla_rows for member in members)
        self.pads_left = all(member.pads_left for member in members)
        self.lazy = all(member.lazy for member in members)
        self.recurrent = any(member.recurrent for member in members)

    def bind(
        self, task: Task, extras: dict[str, Tensor], length: int, fan: Fan
    ) -> Binding:
        bindings = [member.bind(task, extras, length, fan) for member in self._members]

        def prefill() -> tuple[Tree, Tensor | None]:
            caches, hidden = zip(*(x.prefill() for x in bindings), strict=True)
            return caches, hidden[0]

        return Binding(
            prefill, lambda: _joined([x.stepper() for x in bindings], self._shares)
        )

    def row_bytes(self, length: int, fan: Fan) -> int:
        return sum(member.row_bytes(length, fan) for member in self._members)

    def prefill_bytes(self, length: int) -> int:
        return max(member.prefill_bytes(length) for member in self._members)

    def read_dict(self, arrays: dict[str, np.ndarray]) -> Prompts:
        return self._members[0].read_dict(arrays)

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: Prompts | None
    ) -> dict[str, np.ndarray]:
        return self._members[0].write_dict(ids, mask, prompts)


def _joined(steppers: list[Stepper], shares: Sequence[float]) -> Stepper:
    def reorder(caches: Tree, parents: Tensor) -> Tree:
        return tuple(
            x.reorder(c, parents) for x, c in zip(steppers, caches, strict=True)
        )

    return Stepper(ensemble([x.next for x in steppers], shares), None, reorder)
