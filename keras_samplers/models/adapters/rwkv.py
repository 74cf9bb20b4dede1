"""KerasHub's RWKV, whose inputs and cache are unlike a transformer's."""

from typing import Any

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.keras_hub import HubAdapter, HubModel
from keras_samplers.models.prompts import Prompts


class RwkvAdapter(HubAdapter):
    """RWKV reads a left-padded context, and then generates in a second buffer."""

    _CONTEXT = ("token_ids", "input_padding_mask")

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.context = None
        self.prepares_by_prefill, self.recurrent = False, True
        self.shortest = 2**30  # Its cache does not grow, so one stage serves.

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> HubModel:
        return _RwkvModel(self, batch, length, config)

    @property
    def buffer_keys(self) -> tuple[str, str]:
        return "predict_token_ids", "padding_mask"

    def read_dict(self, arrays: dict[str, np.ndarray]) -> Prompts:
        if "predict_token_ids" not in arrays and "token_ids" in arrays:
            arrays = dict(arrays)
            arrays["predict_token_ids"] = arrays.pop("token_ids")
        return super().read_dict(arrays)

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: Prompts | None
    ) -> dict[str, np.ndarray]:
        outputs = [ids, mask]
        if prompts is not None and prompts.model_inputs:
            for i, key in enumerate(self._CONTEXT):
                context = prompts.model_inputs[key][:, None].repeat(
                    ids.shape[1], axis=1
                )
                outputs[i] = np.concatenate(
                    [context.astype(outputs[i].dtype), outputs[i]], -1
                )
        return {"token_ids": outputs[0], "padding_mask": outputs[1]}

    def inputs(self, batch: Batch) -> dict[str, Tensor]:
        # The state must have seen each token once, up to the one that `next` feeds.
        read = ops.logical_and(
            batch.prompt_mask, positions(batch.prompt_mask) < batch.start - 1
        )
        context = [batch.token_ids, ops.cast(read, "int32")]
        for i, key in enumerate(self._CONTEXT):
            if key in batch.model_inputs:
                given = ops.cast(batch.model_inputs[key], "int32")
                context[i] = ops.concatenate([given, context[i]], axis=1)
        unread = ops.shape(batch.prompt_mask)[1] - batch.start + 1
        order = (positions(context[0])[0] - unread) % ops.shape(context[0])[1]
        ids, mask = (backend.gather(x, order, axis=1) for x in context)
        return {
            "token_ids": ids * mask,
            "input_padding_mask": mask > 0,
            "predict_token_ids": batch.token_ids,
            "padding_mask": batch.prompt_mask,
        }


class _RwkvModel(HubModel):
    def prefill(self) -> tuple[Tree, None]:
        """Without hidden states: its own are of the context, not of the buffer."""
        return super().prefill()[0], None

    def prepare(self) -> None:
        # A graph would not prune this prefill, since it is a loop.
        inputs = self._adapter.inputs(self._batch._replace(model_inputs={}))
        opened = self._adapter.open(inputs, _build_cache=lambda *_: (None, None))
        self._next = opened.next

    def resize(self, cache: Tree) -> Tree:
        return cache
