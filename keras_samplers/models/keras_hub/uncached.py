"""The adapter for the KerasHub tasks whose cached pass gives wrong logits.

With a cache, GPT-NeoX rotates each new query as if it stood at position 0. EdRec
prefills only the first token of a prompt, and takes the id 0 for padding. So these two
read the whole buffer again for each token, as they do in training.
"""

from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.keras_hub.adapter import HubAdapter
from keras_samplers.models.keras_hub.bound_task import BoundTask
from keras_samplers.models.keras_hub.overflow import refuse_hidden_overflow
from keras_samplers.text.prompt_batch import PromptBatch


class UncachedAdapter(HubAdapter):
    """Runs a `GPTNeoXCausalLM` or an `EdRecSeq2SeqLM` without a KV cache."""

    prepares_by_prefill = False
    min_buffer_length = 32

    def skips_padding(self, prompts: PromptBatch) -> bool:
        return True

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        refuse_hidden_overflow(self._model)
        return _UncachedModel(self, batch, length, config)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return self.prefill_bytes(length)

    def hidden_states(self, inputs: dict[str, Tensor]) -> Tensor:
        """Returns `[R, T, hidden size]` for a dict in KerasHub's layout."""
        backbone = self._model.backbone
        inputs = {
            key: ops.cast(inputs[key], declared.dtype)
            for key, declared in backbone.input.items()
        }
        outputs = backend.user_function(backbone)(inputs)
        return outputs["decoder_sequence_output"] if self.seq2seq else outputs

    def logits(self, hidden: Tensor) -> Tensor:
        """Returns float32 logits for hidden states."""
        if self.seq2seq:
            return self.checked_logits(self._model.lm_head(hidden))
        embedding = self._model.backbone.token_embedding
        return self.checked_logits(embedding(hidden, reverse=True))


class _UncachedModel(BoundTask[UncachedAdapter]):
    """Such a model, bound to a batch. Its cache is `None`."""

    can_verify = True

    def prefill(self) -> tuple[None, Tensor | None]:
        if not self._config.needs_hidden:
            return None, None
        return None, self._hidden_states(self._batch.token_ids, repeats=1)

    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        hidden = self._hidden_states(token_ids, self._config.rows_per_prompt)
        hidden = backend.gather(hidden, index - 1, axis=1)
        return self._adapter.logits(hidden), hidden, cache

    def verify(
        self, token_ids: Tensor, cache: Tree, index: Tensor, k: int
    ) -> tuple[Tensor, Tree]:
        hidden = self._hidden_states(token_ids, self._config.rows_per_prompt)
        hidden = backend.gather(hidden, index + backend.arange(-1, k), axis=1)
        return self._adapter.logits(hidden), cache

    def _hidden_states(self, token_ids: Tensor, repeats: int) -> Tensor:
        """Runs the backbone on a buffer that has `repeats` rows for each prompt."""
        ids_key, mask_key = self._adapter.buffer_keys
        mask = self._batch.token_mask[:, : self.length]
        inputs = rows.repeat(self._batch.model_inputs | {mask_key: mask}, repeats)
        # A caller's buffer may hold anything beyond its prompts.
        token_ids = token_ids[:, : self.length]
        inputs[ids_key] = ops.clip(token_ids, 0, self._adapter.vocab_size - 1)
        return self._adapter.hidden_states(inputs)
