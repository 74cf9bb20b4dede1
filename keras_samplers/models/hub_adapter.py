"""KerasHub's causal and seq2seq tasks, through their own `generate_step`."""

import functools
import inspect
from typing import Any, NamedTuple, NoReturn

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._checks import complaint
from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.model import Stepper
from keras_samplers.decoding.task import Task, positions
from keras_samplers.models.adapter import Adapter, Binding, Fan
from keras_samplers.models.hub import is_hub
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK, Prompts


class _Opened(NamedTuple):
    next: NextFn
    cache: Tree
    hidden: Tensor | None


class _Handover(BaseException):
    """Leaves `generate_step` at the point where it calls its sampler.

    Running on would rebind variables that some models' `next` closes over. Not an
    `Exception`, which AutoGraph would rewrite.
    """

    def __init__(self, opened: _Opened) -> None:
        self.opened = opened


@backend.untouched
def _hand_over(
    next: NextFn, cache: Tree = None, hidden_states: Tensor = None, **_: Any
) -> NoReturn:
    raise _Handover(_Opened(next, cache, hidden_states))


class HubAdapter(Adapter):
    xla_rows = 2
    lazy = False

    def __init__(self, model: Any) -> None:
        self._model = model
        self.vocab_size = model.backbone.token_embedding.input_dim
        self.context = getattr(model.backbone, "max_sequence_length", None)
        self.seq2seq = is_hub(model, "Seq2SeqLM")
        self.recurrent = "linear_attention" in (
            getattr(model.backbone, "layer_types", None) or ()
        )

    def bind(
        self, task: Task, extras: dict[str, Tensor], length: int, fan: Fan
    ) -> Binding:
        task = task._replace(
            token_ids=task.token_ids[:, :length], kept=task.kept[:, :length]
        )
        count = task.kept.shape[0]
        # Image patches may have no batch axis; their models' `next` captures no batch.
        by_row = all(backend.fits(x, (count, *x.shape[1:])) for x in extras.values())

        @functools.cache
        def opened(copies: int) -> _Opened:
            return self._open(
                self._inputs(task.repeat(copies), rows.repeat(extras, copies))
            )

        def prefill() -> tuple[Tree, Tensor | None]:
            return rows.repeat(opened(1).cache, fan.width), opened(1).hidden

        def stepper() -> Stepper:
            # Some `next` functions capture their inputs, so those have all the rows. A
            # graph drops the prefill that comes with them.
            next = opened(fan.width if fan.together and by_row else 1).next
            return Stepper(next, self._verify if self._can_verify(extras) else None)

        return Binding(prefill, stepper)

    def _open(self, inputs: dict[str, Tensor]) -> _Opened:
        # A twin with the same layers, so that the model keeps its own sampler.
        twin = object.__new__(type(self._model))
        vars(twin).update(vars(self._model), sampler=_hand_over)
        try:
            backend.user_function(twin.generate_step)(inputs, None)
        except _Handover as handover:
            return handover.opened
        expected = "a model whose `generate_step` calls its sampler"
        raise TypeError(complaint("model", expected, type(self._model).__name__))

    def _can_verify(self, extras: dict[str, Tensor]) -> bool:
        """Whether `call_with_cache` needs no more than tokens, cache and position."""
        call = getattr(self._model, "call_with_cache", None)
        if (
            call is None
            or self.seq2seq
            or any(0 not in x.shape for x in extras.values())
        ):
            return False
        names = list(inspect.signature(call).parameters)
        return names[:3] == ["token_ids", "cache", "cache_update_index"]

    @backend.untouched
    def _verify(self, tokens: Tensor, cache: Tree, index: Tensor, k: int) -> Any:
        window = backend.gather(tokens, index + backend.arange(-1, k), axis=1)
        return backend.user_function(self._model.call_with_cache)(
            window, cache, index - 1
        )

    def read_dict(self, arrays: dict[str, np.ndarray]) -> Prompts:
        prompts = super().read_dict(arrays)
        if is_hub(self._model, "BartSeq2SeqLM", "T5Seq2SeqLM", "T5GemmaSeq2SeqLM"):
            for key in {SOURCE_IDS, SOURCE_MASK} - set(arrays):
                expected = f"a dict with {key!r}"
                raise ValueError(complaint("inputs", expected, sorted(arrays)))
        return prompts

    def _inputs(self, task: Task, extras: dict[str, Tensor]) -> dict[str, Tensor]:
        ids_key, mask_key = self.buffer_keys
        return {**extras, ids_key: task.token_ids, mask_key: task.kept}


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
        prefill = super().bind(task, extras, length, fan).prefill
        # A graph would not drop its prefill, which is a loop, so the stepper's is tiny.
        stepper = super().bind(task._replace(start=1), {}, 1, fan).stepper
        # Its hidden states are those of the context, not of the buffer.
        return Binding(lambda: (prefill()[0], None), stepper)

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
