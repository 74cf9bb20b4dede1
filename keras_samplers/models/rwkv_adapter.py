"""KerasHub's RWKV, whose inputs and cache are unlike a transformer's."""

from typing import Any

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.model import Stepper
from keras_samplers.decoding.task import Task, positions
from keras_samplers.models.adapter import Binding, Fan
from keras_samplers.models.hub_adapter import HubAdapter
from keras_samplers.models.prompts import Prompts


class RwkvAdapter(HubAdapter):
    """RWKV reads a left-padded context, and then generates in a second buffer."""

    _CONTEXT = ("token_ids", "input_padding_mask")

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.context = None
        self.lazy = self.recurrent = True
        self.shortest = 2**30  # Its cache does not grow, so one stage serves.

    def bind(
        self, task: Task, extras: dict[str, Tensor], length: int, fan: Fan
    ) -> Binding:
        whole = super().bind(task, extras, length, fan).prefill

        def prefill() -> tuple[Tree, None]:
            """Without hidden states: its own are of the context, not of the buffer."""
            return whole()[0], None

        def stepper() -> Stepper:
            # A graph would not drop this prefill, since it is a loop.
            inputs = self._inputs(task, {})
            return Stepper(
                self._open(inputs, _build_cache=lambda *_: (None, None)).next
            )

        return Binding(prefill, stepper)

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
        if prompts is not None and prompts.extras:
            for i, key in enumerate(self._CONTEXT):
                context = prompts.extras[key][:, None].repeat(ids.shape[1], axis=1)
                outputs[i] = np.concatenate(
                    [context.astype(outputs[i].dtype), outputs[i]], -1
                )
        return {"token_ids": outputs[0], "padding_mask": outputs[1]}

    def _inputs(self, task: Task, extras: dict[str, Tensor]) -> dict[str, Tensor]:
        # The state must have seen each token once, up to the one that `next` feeds.
        read = ops.logical_and(task.kept, positions(task.kept) < task.start - 1)
        context = [task.token_ids, ops.cast(read, "int32")]
        for i, key in enumerate(self._CONTEXT):
            if key in extras:
                given = ops.cast(extras[key], "int32")
                context[i] = ops.concatenate([given, context[i]], axis=1)
        unread = ops.shape(task.kept)[1] - task.start + 1
        order = (positions(context[0])[0] - unread) % ops.shape(context[0])[1]
        ids, mask = (backend.gather(x, order, axis=1) for x in context)
        return {
            "token_ids": ids * mask,
            "input_padding_mask": mask > 0,
            "predict_token_ids": task.token_ids,
            "padding_mask": task.kept,
        }
