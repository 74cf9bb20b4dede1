"""A model together with all that it needs to generate, or to be exported."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import call_arguments
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.model_set import ModelSet
from keras_samplers.samplers.sampler import Sampler
from keras_samplers.text.hugging_face.checkpoint import Checkpoint
from keras_samplers.text.tokenizer import Tokenizer
from keras_samplers.text.vocabulary_cache import VocabularyCache


class Pipeline(NamedTuple):
    """A snapshot of a `Generator`: its model, its tokenizer and what `compile` chose.

    Attributes:
        models: The model alone.
        with_draft: Gives the model and its draft model. `None` if there is no draft.
        checkpoint: The Hugging Face checkpoint that the model came from, if any.
        sampler: The one to use where a call names none.
        mode: Eager, graph or XLA. `None` leaves the choice to each sampler.
        replicas: The devices or workers among which batches are shared out.
        vocabularies: Keeps the bytes of the tokenizer's tokens between calls.
    """

    models: ModelSet
    with_draft: Callable[[], ModelSet] | None
    tokenizer: Tokenizer | None
    chat_template: str | None
    checkpoint: Checkpoint | None
    sampler: Sampler
    mode: backend.Mode | None
    replicas: backend.Replicas
    vocabularies: VocabularyCache

    @property
    def adapter(self) -> Adapter:
        """The adapter of the model itself, and not of its draft."""
        return self.models.adapters[0]

    def stop_ids(self, stop_token_ids: object) -> Tensor | None:
        """Checks a call's `stop_token_ids`, and resolves `"auto"`.

        Returns:
            int32 `[1, S]`, or `None` if no id stops a sequence.
        """
        if isinstance(stop_token_ids, str):
            checks.choice("stop_token_ids", stop_token_ids, ("auto",))
            model_stop_ids = self.tokenizer.stop_ids if self.tokenizer else None
            spec = self.adapter.encoder_decoder
            if spec is not None and spec.end_token_id is not None:
                model_stop_ids = [spec.end_token_id]
            return call_arguments.stop_ids(model_stop_ids)
        ids = call_arguments.stop_ids(stop_token_ids)
        if ids is not None and int(ops.max(ids)) >= self.adapter.vocab_size:
            expected = f"below the vocabulary size, {self.adapter.vocab_size}"
            raise ValueError(complaint("stop_token_ids", expected, stop_token_ids))
        return ids
