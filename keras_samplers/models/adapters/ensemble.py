"""Several language models as one."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.ensemble import check_vocabularies, mix, normalized
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models import hub
from keras_samplers.models.adapters import keras_model
from keras_samplers.models.adapters.base import Adapter, shared_context
from keras_samplers.models.prompts import Prompts
from keras_samplers.models.text.tokenizers import Tokenizer


@keras.saving.register_keras_serializable(package="keras_samplers")
class Ensemble(keras.Model):
    """Its logits are the log of the weighted mean of its members' probabilities."""

    def __init__(
        self, members: Sequence[keras.Model], proportions: Any, **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.members = list(members)
        self.proportions = tuple(normalized(proportions, len(members)))
        self.built = all(member.built for member in members)

    def call(self, inputs: Tree, training: bool | None = None) -> Tensor:
        logits = [
            keras_model.logits_of(x, x(inputs, training=training)) for x in self.members
        ]
        return mix(logits, self.proportions)

    def get_config(self) -> dict[str, Any]:
        members = [hub.serialize_model(member) for member in self.members]
        return {
            "name": self.name,
            "members": members,
            "proportions": list(self.proportions),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        members = [hub.deserialize_model(member) for member in config["members"]]
        return cls(**config | {"members": members})


def check_same_tokens(tokenizers: Sequence[Tokenizer | None], who: str) -> None:
    """Vocabularies of one size may still number their tokens differently."""
    known = [tokenizer.vocabulary for tokenizer in tokenizers if tokenizer is not None]
    for other in known[1:]:
        for token, pair in enumerate(zip(known[0], other, strict=False)):
            if pair[0] != pair[1]:
                raise ValueError(
                    f"{who} must share one vocabulary. "
                    f"Received: id {token} is {pair[0]!r} and {pair[1]!r}"
                )


class EnsembleAdapter(Adapter):
    def __init__(
        self, members: Sequence[Adapter], proportions: Sequence[float]
    ) -> None:
        check_vocabularies([member.vocab_size for member in members])
        if len({member.seq2seq for member in members}) > 1:
            raise ValueError(
                "The members of an ensemble must be all causal or all seq2seq. "
                f"Received: seq2seq={[member.seq2seq for member in members]}"
            )
        self._members, self._proportions = members, proportions
        self.vocab_size, self.seq2seq = members[0].vocab_size, members[0].seq2seq
        self.context = shared_context(members)
        self.shortest = max(member.shortest for member in members)
        self.xla_rows = max(member.xla_rows for member in members)
        self.pads_left = all(member.pads_left for member in members)
        self.prepares_by_prefill = any(x.prepares_by_prefill for x in members)
        self.is_fast = all(x.is_fast for x in members)
        self.recurrent = any(member.recurrent for member in members)

    @property
    def weighted_members(self) -> list[tuple[Adapter, float]]:
        """Those that count, each with its share."""
        pairs = zip(self._members, self._proportions, strict=True)
        return [(member, weight) for member, weight in pairs if weight]

    @property
    def longest_context(self) -> int | None:
        contexts: list[Any] = [member.longest_context for member in self._members]
        return None if None in contexts else max(contexts)

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        members = [member.bind(batch, length, config) for member in self._members]
        return _EnsembleModel(members, self._proportions)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return sum(member.row_bytes(length, config) for member in self._members)

    def prefill_bytes(self, length: int) -> int:
        return max(member.prefill_bytes(length) for member in self._members)

    def read_dict(self, arrays: dict[str, np.ndarray]) -> Prompts:
        return self._members[0].read_dict(arrays)

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: Prompts | None
    ) -> dict[str, np.ndarray]:
        return self._members[0].write_dict(ids, mask, prompts)


class _EnsembleModel(LanguageModel):
    """Its cache is a tuple of the members', and its hidden states are the first's."""

    def __init__(
        self, members: list[LanguageModel], proportions: Sequence[float]
    ) -> None:
        self._members, self._proportions = members, proportions
        self.vocab_size, self.length = members[0].vocab_size, members[0].length

    def prefill(self) -> tuple[Tree, Tensor | None]:
        caches, hidden = zip(*(x.prefill() for x in self._members), strict=True)
        return caches, hidden[0]

    def prepare(self) -> None:
        for member in self._members:
            member.prepare()

    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        found = (x.forward(token_ids, own, index) for x, own in self._with(cache))
        logits, hidden, caches = zip(*found, strict=True)
        return mix(logits, self._proportions), hidden[0], caches

    def reorder(self, cache: Tree, parents: Tensor) -> Tree:
        return tuple(x.reorder(own, parents) for x, own in self._with(cache))

    def resize(self, cache: Tree) -> Tree:
        return tuple(x.resize(own) for x, own in self._with(cache))

    def shift(self, cache: Tree, by: int) -> Tree:
        return tuple(x.shift(own, by) for x, own in self._with(cache))

    def _with(self, caches: Tree) -> list[tuple[LanguageModel, Tree]]:
        return list(zip(self._members, caches, strict=True))
