"""The adapter for KerasHub's RWKV, whose inputs and cache are not a transformer's."""

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.keras_hub.adapter import HubAdapter
from keras_samplers.models.keras_hub.bound_task import BoundTask
from keras_samplers.text.prompt_batch import PromptBatch

# The keys of RWKV's input dict.
_CONTEXT_IDS = "token_ids"
_CONTEXT_MASK = "input_padding_mask"
_BUFFER_IDS = "predict_token_ids"
_BUFFER_MASK = "padding_mask"


class RwkvAdapter(HubAdapter):
    """Runs RWKV, which reads a left-padded context and generates in a second buffer."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self.context = None
        self.prepares_by_prefill = False
        self.recurrent = True
        self.min_buffer_length = 2**30  # Its cache does not grow, so one stage serves.

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        return _RwkvModel(self, batch, length, config)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return super().row_bytes(1, config)

    def prefill_bytes(self, length: int) -> int:
        return 0

    def skips_padding(self, prompts: PromptBatch) -> bool:
        return True

    def step(self, tokens: Tensor, is_token: Tensor, cache: Tree) -> Prediction:
        """Feeds `tokens` `[R]`. KerasHub's `next` would take the id 0 for padding."""
        call_with_cache = backend.user_function(self._model.call_with_cache)
        logits, _, cache = call_with_cache(
            tokens[:, None], cache, padding_mask=is_token[:, None]
        )
        return self.checked_logits(logits[:, 0]), None, cache

    @property
    def buffer_keys(self) -> tuple[str, str]:
        return _BUFFER_IDS, _BUFFER_MASK

    def parse_dict(self, arrays: dict[str, np.ndarray]) -> PromptBatch:
        """Also takes the usual dict of a causal model, whose ids are the buffer."""
        if _BUFFER_IDS not in arrays and "token_ids" in arrays:
            arrays = dict(arrays)
            arrays[_BUFFER_IDS] = arrays.pop("token_ids")
        return super().parse_dict(arrays)

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: PromptBatch | None
    ) -> dict[str, np.ndarray]:
        """Puts any context before each sequence, as KerasHub's `generate` does."""
        if prompts is not None and prompts.model_inputs:
            ids = _after_context(prompts.model_inputs[_CONTEXT_IDS], ids)
            mask = _after_context(prompts.model_inputs[_CONTEXT_MASK], mask)
        return {"token_ids": ids, "padding_mask": mask}

    def step_inputs(self, batch: Batch, length: int) -> dict[str, Tensor]:
        token_ids = batch.token_ids[:, :length]
        prompt_mask = batch.prompt_mask[:, :length]

        def after_callers_context(key: str, values: Tensor) -> Tensor:
            if key not in batch.model_inputs:
                return values
            context = ops.cast(batch.model_inputs[key], "int32")
            return ops.concatenate([context, values], axis=1)

        # The state must have seen each token once, up to the one that `next` feeds.
        is_prefilled = ops.logical_and(
            prompt_mask, positions(prompt_mask) < batch.start - 1
        )
        ids = after_callers_context(_CONTEXT_IDS, token_ids)
        mask = after_callers_context(_CONTEXT_MASK, ops.cast(is_prefilled, "int32"))
        # Rolls the columns that are not prefilled to the front, as left padding.
        num_unread = ops.shape(prompt_mask)[1] - batch.start + 1
        order = (positions(ids)[0] - num_unread) % ops.shape(ids)[1]
        ids = backend.gather(ids, order, axis=1)
        mask = backend.gather(mask, order, axis=1)
        return {
            _CONTEXT_IDS: ids * mask,
            _CONTEXT_MASK: mask > 0,
            _BUFFER_IDS: token_ids,
            _BUFFER_MASK: prompt_mask,
        }


def _after_context(context: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    """Joins `context` `[prompts, C]` to each of `sequences` `[prompts, N, T]`."""
    repeated = context[:, None].repeat(sequences.shape[1], axis=1)
    return np.concatenate([repeated.astype(sequences.dtype), sequences], axis=-1)


class _RwkvModel(BoundTask[RwkvAdapter]):
    """RWKV, bound to a batch."""

    def prefill(self) -> tuple[Tree, None]:
        """Returns no hidden states, since RWKV's cover its context, not the buffer."""
        inputs = self._adapter.step_inputs(self._batch, self.length)
        cache = self._adapter.run_until_sampler(inputs).cache
        return rows.repeat(cache, self._config.rows_per_prompt), None

    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        is_token = rows.column(self._batch.token_mask, index - 1)
        is_token = rows.repeat(is_token, self._config.rows_per_prompt)
        return self._adapter.step(rows.column(token_ids, index - 1), is_token, cache)
