"""KerasHub's causal and seq2seq tasks, through their own `generate_step`."""

import inspect
from typing import Any, NamedTuple, NoReturn

import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._checks import complaint
from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.alignment import resize_axis
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.next_function import NextFunction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter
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


def _vocab_size(model: Any) -> int:
    backbone = model.backbone
    table = getattr(backbone, "token_embedding", None)
    size = getattr(table, "input_dim", None)
    for name in ("vocabulary_size", "text_vocab_size"):
        size = size or getattr(backbone, name, None)
    if size is None:
        expected = (
            "a model whose backbone has a `token_embedding` or a `vocabulary_size`"
        )
        raise TypeError(complaint("model", expected, type(model).__name__))
    return size


class HubAdapter(Adapter):
    """Any KerasHub task, with its own KV cache.

    Attributes:
        time_axes: For each leaf of the cache, the axes that have the buffer's length,
            once `HubModel.resize` has found them.
    """

    xla_rows = 2
    prepares_by_prefill = True

    def __init__(self, model: Any) -> None:
        self._model = model
        self.vocab_size = _vocab_size(model)
        self.context = getattr(model.backbone, "max_sequence_length", None)
        self.seq2seq = is_hub(model, "Seq2SeqLM")
        self.recurrent = "linear_attention" in (
            getattr(model.backbone, "layer_types", None) or ()
        )
        self.exact_prefill = not self.recurrent  # Padding decays its state.
        self.time_axes: list[list[int]] | None = None

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> "HubModel":
        return HubModel(self, batch, length, config)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        heads = self._size("num_query_heads", "num_attention_heads")
        hidden_size = self._size("hidden_dim", "text_hidden_size")
        key_size = hidden_size * self._size("num_key_value_heads") // heads
        values = 2 * self._size("num_layers", "num_hidden_layers") * key_size
        dtype = self._model.backbone.compute_dtype
        cache = values * footprint.cache_bytes(dtype, config.reorders)
        return cache if self.recurrent else cache * length

    def prefill_bytes(self, length: int) -> int:
        """One layer's attention scores: KerasHub reads a whole prompt at once."""
        heads = self._size("num_query_heads", "num_attention_heads", "num_heads")
        return 0 if self.recurrent else 4 * heads * length**2

    def _size(self, *names: str) -> int:
        """Families name their sizes in a few ways; 1 if this one has none of them."""
        vocabulary = (prefix + name for name in names for prefix in ("", "decoder_"))
        sizes = (getattr(self._model.backbone, name, None) for name in vocabulary)
        return next(filter(None, sizes), 1)

    def open(self, inputs: dict[str, Tensor], **replaced: Any) -> _Opened:
        """Runs `generate_step` up to the call of its sampler."""
        # A twin with the same layers, so that the model keeps its own sampler.
        twin = object.__new__(type(self._model))
        vars(twin).update(vars(self._model), sampler=_hand_over, **replaced)
        if is_hub(self._model, "T5Seq2SeqLM"):
            vars(twin)["call_decoder_with_cache"] = self._t5_decoder
        try:
            backend.user_function(twin.generate_step)(inputs, None)
        except _Handover as handover:
            return handover.opened
        except KeyError as error:
            raise ValueError(
                f"{type(self._model).__name__} needs a dict with more inputs, such as "
                f"images or audio. It lacks {str(error).split()[-1]}. "
                f"Received: inputs={sorted(inputs)}"
            ) from error
        expected = "a model whose `generate_step` calls its sampler"
        raise TypeError(complaint("model", expected, type(self._model).__name__))

    def _t5_decoder(self, **inputs: Any) -> Any:
        """With an unknown batch size T5 loses the length, which its `next` needs."""
        logits, hidden, *caches = self._model.call_decoder_with_cache(**inputs)
        length = inputs["decoder_token_ids"].shape[1]
        shaped = (ops.reshape(x, (-1, length, x.shape[-1])) for x in (logits, hidden))
        return *shaped, *caches

    def can_verify(self, model_inputs: dict[str, Tensor]) -> bool:
        """Whether `call_with_cache` needs no more than tokens, cache and position."""
        call = getattr(self._model, "call_with_cache", None)
        if (
            call is None
            or self.seq2seq
            or is_hub(self._model, "Gemma3nCausalLM")  # Its mask fits one token only.
            or any(0 not in x.shape for x in model_inputs.values())
        ):
            return False
        names = list(inspect.signature(call).parameters)
        return names[:3] == ["token_ids", "cache", "cache_update_index"]

    @backend.untouched
    def verify(self, tokens: Tensor, cache: Tree, index: Tensor, k: int) -> Any:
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

    def inputs(self, batch: Batch) -> dict[str, Tensor]:
        """The dict for `generate_step`."""
        ids_key, mask_key = self.buffer_keys
        buffers = {ids_key: batch.token_ids, mask_key: batch.prompt_mask}
        return batch.model_inputs | buffers


class HubModel(NextFunction):
    """The `next` function and the cache that `generate_step` gives to its sampler."""

    length: int

    def __init__(
        self, adapter: HubAdapter, batch: Batch, length: int, config: SearchConfig
    ) -> None:
        verify = adapter.verify if adapter.can_verify(batch.model_inputs) else None
        together = config.batch_beams is not False
        super().__init__(None, verify, config.rows_per_prompt, together)
        self._adapter, self._batch, self._config = adapter, batch, config
        self.vocab_size, self.length = adapter.vocab_size, length
        self._opened: dict[int, _Opened] = {}

    def prefill(self) -> tuple[Tree, Tensor | None]:
        _, cache, hidden = self._open(1)
        if hidden is not None and (hidden.shape[1] or 0) > self.length:
            hidden = hidden[:, -self.length :]  # PaliGemma's image comes first.
        return rows.repeat(cache, self._rows_per_prompt), hidden

    def prepare(self) -> None:
        # Some `next` functions capture their inputs, so those must have all the rows.
        # Image patches may have no batch axis, but their models' `next` captures none.
        count, inputs = self._batch.token_ids.shape[0], self._batch.model_inputs
        by_row = all(backend.fits(x, (count, *x.shape[1:])) for x in inputs.values())
        self._next = self._open(
            self._rows_per_prompt if self._batched and by_row else 1
        ).next

    def resize(self, cache: Tree) -> Tree:
        leaves = tree.flatten(cache)
        if self._adapter.time_axes is None:
            self._adapter.time_axes = self._time_axes(leaves)
        for i, axes in enumerate(self._adapter.time_axes):
            for axis in axes:
                leaves[i] = resize_axis(leaves[i], self.length, axis)
        return tree.pack_sequence_as(cache, leaves)

    def _time_axes(self, leaves: list[Tensor]) -> list[list[int]]:
        """Where `leaves` differ from the cache that the model builds at this length."""
        twin = self._adapter.bind(self._batch, self.length, self._config)
        shapes = backend.output_shapes(lambda: twin.prefill()[0])
        return [
            [axis for axis, size in enumerate(shape or ()) if size != x.shape[axis]]
            for x, shape in zip(leaves, shapes, strict=True)
        ]

    def _open(self, copies: int) -> _Opened:
        if copies not in self._opened:
            inputs = rows.repeat(self._adapter.inputs(self._visible_batch()), copies)
            self._opened[copies] = self._adapter.open(inputs)
        return self._opened[copies]

    def _visible_batch(self) -> Batch:
        batch = self._batch
        return batch._replace(
            token_ids=batch.token_ids[:, : self.length],
            prompt_mask=batch.prompt_mask[:, : self.length],
        )
