"""KerasHub's causal and seq2seq tasks, through their own `generate_step`."""

import functools
import inspect
from typing import Any, NamedTuple, NoReturn

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._checks import complaint
from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.model import Stepper
from keras_samplers.decoding.task import Task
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

    def row_bytes(self, length: int, fan: Fan) -> int:
        heads = self._size("num_query_heads", "num_attention_heads")
        width = self._size("hidden_dim") * self._size("num_key_value_heads") // heads
        values = 2 * self._size("num_layers") * width  # Keys and values, of a position.
        dtype = self._model.backbone.compute_dtype
        cache = values * footprint.cache_bytes(dtype, fan.reorders)
        return cache if self.recurrent else cache * length

    def prefill_bytes(self, length: int) -> int:
        """One layer's attention scores: KerasHub reads a whole prompt at once."""
        heads = self._size("num_query_heads", "num_attention_heads", "num_heads")
        return 0 if self.recurrent else 4 * heads * length**2

    def _size(self, *names: str) -> int:
        """Families name their sizes in a few ways; 1 if this one has none of them."""
        spellings = (prefix + name for name in names for prefix in ("", "decoder_"))
        sizes = (getattr(self._model.backbone, name, None) for name in spellings)
        return next(filter(None, sizes), 1)

    def _open(self, inputs: dict[str, Tensor], **replaced: Any) -> _Opened:
        # A twin with the same layers, so that the model keeps its own sampler.
        twin = object.__new__(type(self._model))
        vars(twin).update(vars(self._model), sampler=_hand_over, **replaced)
        if is_hub(self._model, "T5Seq2SeqLM"):
            vars(twin)["call_decoder_with_cache"] = self._t5_decoder
        try:
            backend.user_function(twin.generate_step)(inputs, None)
        except _Handover as handover:
            return handover.opened
        expected = "a model whose `generate_step` calls its sampler"
        raise TypeError(complaint("model", expected, type(self._model).__name__))

    def _t5_decoder(self, **inputs: Any) -> Any:
        """With an unknown batch size T5 loses the length, which its `next` needs."""
        logits, hidden, *caches = self._model.call_decoder_with_cache(**inputs)
        length = inputs["decoder_token_ids"].shape[1]
        shaped = (ops.reshape(x, (-1, length, x.shape[-1])) for x in (logits, hidden))
        return *shaped, *caches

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
