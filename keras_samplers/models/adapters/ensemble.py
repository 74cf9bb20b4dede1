"""Several language models that act as one.

Saved files hold this module's path, the name `Ensemble` and its attributes' names.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np

from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.ensemble import check_vocabularies, mix, normalize_weights
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter, shortest_context
from keras_samplers.models.keras_hub.saving import deserialize_model, serialize_model
from keras_samplers.models.model_io import logits_of
from keras_samplers.text.encoder_decoder_spec import joint_spec
from keras_samplers.text.prompt_batch import PromptBatch
from keras_samplers.text.tokenizer import Tokenizer


@keras.saving.register_keras_serializable(package="keras_samplers")
class Ensemble(keras.Model):
    """A model whose logits are the log of the mean of its members' probabilities.

    Args:
        members: Models that take the same inputs and share a vocabulary.
        proportions: The weight of each member in the mean, or `None` for equal ones.
    """

    def __init__(
        self,
        members: Sequence[keras.Model],
        proportions: Sequence[float] | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.members = list(members)
        self.proportions = tuple(normalize_weights(proportions, len(members)))
        self.built = all(member.built for member in members)

    def call(self, inputs: Tree, training: bool | None = None) -> Tensor:
        logits = [
            logits_of(member, member(inputs, training=training))
            for member in self.members
        ]
        return mix(logits, self.proportions)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "members": [serialize_model(member) for member in self.members],
            "proportions": list(self.proportions),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        members = [deserialize_model(member) for member in config["members"]]
        return cls(**config | {"members": members})


def check_same_tokens(tokenizers: Sequence[Tokenizer | None], subject: str) -> None:
    """Raises if two tokenizers give one id to different tokens.

    Args:
        tokenizers: One for each model, or `None` where a model has none.
        subject: What the error message calls the models.
    """
    vocabularies = [
        tokenizer.vocabulary for tokenizer in tokenizers if tokenizer is not None
    ]
    for vocabulary in vocabularies[1:]:
        pairs = zip(vocabularies[0], vocabulary, strict=False)
        for token_id, (first, other) in enumerate(pairs):
            if first != other:
                raise ValueError(
                    f"{subject} must share one vocabulary. "
                    f"Received: id {token_id} is {first!r} and {other!r}"
                )


class EnsembleAdapter(Adapter):
    """Runs each member of an `Ensemble` through its own adapter, with its own cache."""

    def __init__(
        self, members: Sequence[Adapter], proportions: Sequence[float]
    ) -> None:
        check_vocabularies([member.vocab_size for member in members])
        if len({member.seq2seq for member in members}) > 1:
            raise ValueError(
                "The members of an ensemble must be all causal or all seq2seq. "
                f"Received: seq2seq={[member.seq2seq for member in members]}"
            )
        self._members = members
        self._proportions = proportions
        self.vocab_size = members[0].vocab_size
        self.seq2seq = members[0].seq2seq
        specs = [member.encoder_decoder for member in members]
        self.encoder_decoder = joint_spec(specs, "The members of an ensemble")
        self.context = shortest_context(members)
        self.min_buffer_length = max(member.min_buffer_length for member in members)
        self.min_rows_for_xla = max(member.min_rows_for_xla for member in members)
        self.allows_left_padding = all(member.allows_left_padding for member in members)
        self.prepares_by_prefill = any(member.prepares_by_prefill for member in members)
        self.is_fast = all(member.is_fast for member in members)
        self.recurrent = any(member.recurrent for member in members)
        self.processor_tables = members[0].processor_tables

    @property
    def weighted_members(self) -> list[tuple[Adapter, float]]:
        """Each member whose weight is not zero, with that weight."""
        pairs = zip(self._members, self._proportions, strict=True)
        return [(member, weight) for member, weight in pairs if weight]

    @property
    def longest_context(self) -> int | None:
        contexts = [member.longest_context for member in self._members]
        return None if None in contexts else max(filter(None, contexts))

    def map_members(self, function: Callable[[Adapter], Adapter]) -> "EnsembleAdapter":
        """The same ensemble, with `function(member)` in the place of each member."""
        return EnsembleAdapter(list(map(function, self._members)), self._proportions)

    def complete_prompts(self, batch: Batch) -> Batch:
        return self._members[0].complete_prompts(batch)

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        members = [member.bind(batch, length, config) for member in self._members]
        return _EnsembleModel(members, self._proportions)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return sum(member.row_bytes(length, config) for member in self._members)

    def prefill_bytes(self, length: int) -> int:
        return max(member.prefill_bytes(length) for member in self._members)

    def parse_dict(self, arrays: dict[str, np.ndarray]) -> PromptBatch:
        return self._members[0].parse_dict(arrays)

    def skips_padding(self, prompts: PromptBatch) -> bool:
        return all(member.skips_padding(prompts) for member in self._members)

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: PromptBatch | None
    ) -> dict[str, np.ndarray]:
        return self._members[0].write_dict(ids, mask, prompts)


class _EnsembleModel(LanguageModel):
    """An ensemble that is bound to a batch.

    Its cache is a tuple of the members' caches. Its hidden states are those of the
    first member.
    """

    def __init__(
        self, members: list[LanguageModel], proportions: Sequence[float]
    ) -> None:
        self._members = members
        self._proportions = proportions
        self.vocab_size = members[0].vocab_size
        self.length = members[0].length

    def prefill(self) -> tuple[Tree, Tensor | None]:
        prefills = [member.prefill() for member in self._members]
        caches, hidden = zip(*prefills, strict=True)
        return caches, hidden[0]

    def prepare(self) -> None:
        for member in self._members:
            member.prepare()

    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        predictions = [
            member.forward(token_ids, part, index) for member, part in self._zip(cache)
        ]
        logits, hidden, caches = zip(*predictions, strict=True)
        return mix(logits, self._proportions), hidden[0], caches

    def reorder(self, cache: Tree, parents: Tensor) -> Tree:
        return tuple(member.reorder(part, parents) for member, part in self._zip(cache))

    def resize(self, cache: Tree) -> Tree:
        return tuple(member.resize(part) for member, part in self._zip(cache))

    def shift(self, cache: Tree, by: int) -> Tree:
        return tuple(member.shift(part, by) for member, part in self._zip(cache))

    def _zip(self, cache: Tree) -> list[tuple[LanguageModel, Tree]]:
        """Pairs each member with its part of the cache."""
        return list(zip(self._members, cache, strict=True))
