"""The adapter for any causal or seq2seq task of KerasHub, with KerasHub's KV cache.

A task's `generate_step` prefills its cache, defines a `next` function, and passes both
to its sampler. We run it with a sampler that does nothing but hand them over to us.
"""

import inspect
from typing import NamedTuple, NoReturn

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import NextFn, Tensor, Tree
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.alignment import resize_axis
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.next_function import NextFunction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.keras_hub.classes import is_hub
from keras_samplers.models.keras_hub.overflow import refuse_hidden_overflow
from keras_samplers.text.prompt_batch import SOURCE_IDS, SOURCE_MASK, PromptBatch

_TEXT_TO_TEXT_TASKS = (
    "BartSeq2SeqLM",
    "EdRecSeq2SeqLM",
    "T5GemmaSeq2SeqLM",
    "T5Seq2SeqLM",
)


class SamplerArguments(NamedTuple):
    """What a task's `generate_step` passes to its sampler."""

    next: NextFn
    cache: Tree
    hidden_states: Tensor | None


class _Handover(BaseException):
    """Leaves `generate_step` at the point where it calls its sampler.

    The rest of `generate_step` would rebind variables that some models' `next` closes
    over. This is not an `Exception`, because AutoGraph would rewrite that.
    """

    def __init__(self, arguments: SamplerArguments) -> None:
        self.arguments = arguments


@backend.without_autograph
def _hand_over(
    next: NextFn, cache: Tree = None, hidden_states: Tensor | None = None, **_: object
) -> NoReturn:
    """Stands in for the task's sampler."""
    raise _Handover(SamplerArguments(next, cache, hidden_states))


def _vocab_size(model: keras.Model) -> int:
    backbone = model.backbone
    embedding = getattr(backbone, "token_embedding", None)
    size = (
        getattr(embedding, "input_dim", None)
        or getattr(backbone, "vocabulary_size", None)
        or getattr(backbone, "text_vocab_size", None)
    )
    if size is None:
        expected = (
            "a model whose backbone has a `token_embedding` or a `vocabulary_size`"
        )
        raise TypeError(complaint("model", expected, type(model).__name__))
    return size


class HubAdapter(Adapter):
    """Runs a KerasHub task through its own `generate_step`.

    Attributes:
        time_axes: For each leaf of the cache, the axes that have the buffer's length.
            It is `None` until `HubModel.resize` first needs them.
    """

    min_rows_for_xla = 2
    prepares_by_prefill = True

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self.vocab_size = _vocab_size(model)
        self.context = getattr(model.backbone, "max_sequence_length", None)
        self.seq2seq = is_hub(model, "Seq2SeqLM")
        self.compute_dtype = model.backbone.compute_dtype
        self.time_axes: list[list[int]] | None = None

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        refuse_hidden_overflow(self._model)
        return HubModel(self, batch, length, config)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        query_heads = self._backbone_size("num_query_heads", "num_attention_heads")
        kv_heads = self._backbone_size("num_key_value_heads")
        hidden_size = self._backbone_size("hidden_dim", "text_hidden_size")
        num_layers = self._backbone_size("num_layers", "num_hidden_layers")
        key_size = hidden_size * kv_heads // query_heads
        value_bytes = footprint.cache_bytes(self.compute_dtype, config.reorders)
        return 2 * num_layers * key_size * value_bytes * length

    def prefill_bytes(self, length: int) -> int:
        """Counts one layer's attention scores: KerasHub reads a prompt all at once."""
        heads = self._backbone_size(
            "num_query_heads", "num_attention_heads", "num_heads"
        )
        return 4 * heads * length**2

    def _backbone_size(self, *names: str) -> int:
        """Returns a size that families name in several ways, or 1 if it is missing."""
        for name in names:
            for attribute in (name, f"decoder_{name}"):
                if size := getattr(self._model.backbone, attribute, None):
                    return size
        return 1

    def run_until_sampler(self, inputs: dict[str, Tensor]) -> SamplerArguments:
        """Runs `generate_step` on its input dict, up to the call of its sampler."""
        # A shallow copy shares the layers, and lets the model keep its own sampler.
        task = object.__new__(type(self._model))
        vars(task).update(vars(self._model), sampler=_hand_over)
        if is_hub(self._model, "T5Seq2SeqLM"):
            vars(task)["call_decoder_with_cache"] = self._call_t5_decoder
        try:
            backend.user_function(task.generate_step)(inputs, None)
        except _Handover as handover:
            return handover.arguments
        except KeyError as error:
            raise ValueError(
                f"{type(self._model).__name__} needs a dict with more inputs, such as "
                f"images or audio. It lacks {str(error).split()[-1]}. "
                f"Received: inputs={sorted(inputs)}"
            ) from error
        expected = "a model whose `generate_step` calls its sampler"
        raise TypeError(complaint("model", expected, type(self._model).__name__))

    def _call_t5_decoder(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        """Calls T5's decoder, and restores the static length of its outputs.

        T5 loses that length when the batch size is unknown, and its `next` needs it.
        """
        logits, hidden, *caches = self._model.call_decoder_with_cache(**inputs)
        length = inputs["decoder_token_ids"].shape[1]
        logits = ops.reshape(logits, (-1, length, logits.shape[-1]))
        hidden = ops.reshape(hidden, (-1, length, hidden.shape[-1]))
        return logits, hidden, *caches

    def can_verify(self, model_inputs: dict[str, Tensor]) -> bool:
        """Whether `call_with_cache` can check a draft from tokens, cache and index."""
        call_with_cache = getattr(self._model, "call_with_cache", None)
        if (
            call_with_cache is None
            or self.seq2seq
            or is_hub(self._model, "Gemma3nCausalLM")  # Its mask fits one token only.
            or any(0 not in value.shape for value in model_inputs.values())
        ):
            return False
        parameters = list(inspect.signature(call_with_cache).parameters)
        return parameters[:3] == ["token_ids", "cache", "cache_update_index"]

    @backend.without_autograph
    def verify(
        self, token_ids: Tensor, cache: Tree, index: Tensor, k: int
    ) -> tuple[Tree, ...]:
        """Feeds the token before `index` and `k` drafted tokens in one pass."""
        window = backend.gather(token_ids, index + backend.arange(-1, k), axis=1)
        call_with_cache = backend.user_function(self._model.call_with_cache)
        logits, *others = call_with_cache(window, cache, index - 1)
        return self.checked_logits(logits), *others

    def parse_dict(self, arrays: dict[str, np.ndarray]) -> PromptBatch:
        prompts = super().parse_dict(arrays)
        if is_hub(self._model, *_TEXT_TO_TEXT_TASKS):
            for key in (SOURCE_IDS, SOURCE_MASK):
                if key not in arrays:
                    expected = f"a dict with {key!r}"
                    raise ValueError(complaint("inputs", expected, sorted(arrays)))
        return prompts

    def step_inputs(self, batch: Batch, length: int) -> dict[str, Tensor]:
        """Returns the dict that `generate_step` takes, with a buffer of this length."""
        ids_key, mask_key = self.buffer_keys
        return batch.model_inputs | {
            ids_key: batch.token_ids[:, :length],
            mask_key: batch.prompt_mask[:, :length],
        }


class HubModel(NextFunction):
    """A KerasHub task that is bound to a batch: its `next` function and its cache."""

    length: int

    def __init__(
        self, adapter: HubAdapter, batch: Batch, length: int, config: SearchConfig
    ) -> None:
        verify = adapter.verify if adapter.can_verify(batch.model_inputs) else None
        batch_beams = config.batch_beams is not False
        super().__init__(None, verify, config.rows_per_prompt, batch_beams)
        self.vocab_size = adapter.vocab_size
        self.length = length
        self._adapter = adapter
        self._batch = batch
        self._config = config
        self._arguments_by_repeats: dict[int, SamplerArguments] = {}

    def prefill(self) -> tuple[Tree, Tensor | None]:
        _, cache, hidden = self._sampler_arguments(repeats=1)
        if hidden is not None and (hidden.shape[1] or 0) > self.length:
            hidden = hidden[:, -self.length :]  # PaliGemma's image tokens come first.
        return rows.repeat(cache, self._rows_per_prompt), hidden

    def prepare(self) -> None:
        # Some `next` functions capture their inputs, so those must have all the rows.
        # Image patches may have no batch axis, but their models' `next` captures none.
        num_prompts = self._batch.token_ids.shape[0]
        can_repeat = all(
            backend.matches_shape(value, (num_prompts, *value.shape[1:]))
            for value in self._batch.model_inputs.values()
        )
        repeats = self._rows_per_prompt if self._batched and can_repeat else 1
        self._next = self._sampler_arguments(repeats).next

    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        logits, hidden, cache = super().forward(token_ids, cache, index)
        return self._adapter.checked_logits(logits), hidden, cache

    def resize(self, cache: Tree) -> Tree:
        leaves = tree.flatten(cache)
        if self._adapter.time_axes is None:
            self._adapter.time_axes = self._find_time_axes(leaves)
        for i, axes in enumerate(self._adapter.time_axes):
            for axis in axes:
                leaves[i] = resize_axis(leaves[i], self.length, axis)
        return tree.pack_sequence_as(cache, leaves)

    def _find_time_axes(self, leaves: list[Tensor]) -> list[list[int]]:
        """Returns the axes on which a cache of another length differs from ours."""
        # A second model, so that this one keeps no tensors of the discarded trace.
        model = self._adapter.bind(self._batch, self.length, self._config)
        shapes = backend.output_shapes(lambda: model.prefill()[0])
        return [
            [axis for axis, size in enumerate(shape or ()) if size != leaf.shape[axis]]
            for leaf, shape in zip(leaves, shapes, strict=True)
        ]

    def _sampler_arguments(self, repeats: int) -> SamplerArguments:
        """Runs `generate_step`, once, on `repeats` copies of each prompt."""
        if repeats not in self._arguments_by_repeats:
            inputs = self._adapter.step_inputs(self._batch, self.length)
            arguments = self._adapter.run_until_sampler(rows.repeat(inputs, repeats))
            self._arguments_by_repeats[repeats] = arguments
        return self._arguments_by_repeats[repeats]
