"""The adapter for Qwen3.5 and its mixture of experts, which are partly recurrent.

We call their layers ourselves, because KerasHub's `generate_step` does not compute what
the model does: padding decays the recurrent state, the last prompt token enters it
twice, and the tokens after an image get the wrong positions.
"""

import dataclasses

import keras
import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.alignment import resize_axis
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.keras_hub.adapter import HubAdapter
from keras_samplers.models.keras_hub.bound_task import BoundTask
from keras_samplers.models.keras_hub.stock import is_from_keras
from keras_samplers.text.prompt_batch import PromptBatch

# The inputs that KerasHub's preprocessor makes of images and videos.
_PIXELS = "pixel_values"
_GRIDS = "image_grid_thw"
_IMAGE_INDICES = "vision_indices"  # Into the flattened `[B, T]` buffer.
_POSITION_IDS = "position_ids"  # [B, 4, T]
# Our own input: bool `[B, T]`, the positions that hold a part of an image.
_IMAGE_MASK = "image_mask"

_TIME_AXIS = 2  # Of an attention layer's cache, `[R, 2, T, kv_heads, head size]`.

# For each layer, its keys and values, or its convolution's window and recurrent state.
_Cache = tuple[tuple[Tensor, ...], ...]


def _is_recurrent(layer: keras.Layer) -> bool:
    return layer.layer_type == "linear_attention"


class Qwen35Adapter(HubAdapter):
    """Runs a `Qwen3_5CausalLM` or a `Qwen3_5MoeCausalLM`.

    Attributes:
        embeddings_key: The model input that holds the embeddings of images. It differs
            from model to model, so that none reads those of another.
    """

    prepares_by_prefill = False
    recurrent = True

    def __init__(self, model: keras.Model) -> None:
        if not is_from_keras(model.call_with_cache):
            raise ValueError(
                "`Generator` calls Qwen3.5's layers itself, and would ignore your "
                "`call_with_cache`. Change a layer, or use a `LogitsProcessor`. "
                f"Received: model={type(model).__name__}"
            )
        super().__init__(model)
        self.backbone = model.backbone
        self.embeddings_key = f"image_embeddings_{id(model)}"

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        inputs = batch.model_inputs
        has_images = _IMAGE_MASK in inputs or _PIXELS in inputs
        if has_images and self.embeddings_key not in inputs:
            raise ValueError(
                "An ensemble of Qwen3.5 models takes no images. Use one model. "
                f"Received: inputs with {_PIXELS!r}"
            )
        return _Qwen35Model(self, batch, length, config)

    def parse_dict(self, arrays: dict[str, np.ndarray]) -> PromptBatch:
        """Encodes any images now, since KerasHub's encoder cannot be traced."""
        prompts = super().parse_dict(arrays)
        inputs = {}
        if _POSITION_IDS in arrays:
            inputs[_POSITION_IDS] = _continue_positions(arrays[_POSITION_IDS], prompts)
        if _PIXELS in arrays and arrays[_PIXELS].size:
            inputs |= self._encode_images(arrays, prompts.mask.shape)
        return dataclasses.replace(prompts, model_inputs=inputs)

    def _encode_images(
        self, arrays: dict[str, np.ndarray], buffer_shape: tuple[int, ...]
    ) -> dict[str, np.ndarray]:
        """Returns the images' embeddings at their places in the buffer, and a mask."""
        if self.backbone.vision_encoder is None:
            expected = "text alone, since this model has no vision encoder"
            raise ValueError(complaint("inputs", expected, sorted(arrays)))
        for key in (_GRIDS, _IMAGE_INDICES):
            if key not in arrays:
                expected = f"a dict with {key!r}"
                raise ValueError(complaint("inputs", expected, sorted(arrays)))
        size = self.backbone.hidden_dim
        encoded = self.backbone.vision_encoder(arrays[_PIXELS], arrays[_GRIDS])
        encoded = ops.convert_to_numpy(encoded).reshape(-1, size)
        indices = arrays[_IMAGE_INDICES].ravel()
        if len(indices) != len(encoded):
            expected = f"one index for each of the {len(encoded)} image tokens"
            raise ValueError(complaint(_IMAGE_INDICES, expected, indices.tolist()))
        places = np.unravel_index(indices, buffer_shape)
        embeddings = np.zeros((*buffer_shape, size), "float32")
        embeddings[places] = encoded
        mask = np.zeros(buffer_shape, bool)
        mask[places] = True
        return {self.embeddings_key: embeddings, _IMAGE_MASK: mask}


def _continue_positions(position_ids: np.ndarray, prompts: PromptBatch) -> np.ndarray:
    """Numbers the positions after each prompt, from one above the prompt's highest."""
    num_prompts, length = prompts.mask.shape
    if position_ids.shape != (num_prompts, 4, length):
        expected = str((num_prompts, 4, length))
        shape = position_ids.shape
        raise ValueError(complaint(f"{_POSITION_IDS}.shape", expected, shape))
    in_prompt = prompts.mask[:, None]
    # The first channel is not rotary. The others are time, height and width.
    highest = (position_ids * in_prompt)[:, 1:].max(axis=(1, 2))
    following = np.arange(length) + (highest + 1 - prompts.lengths)[:, None]
    return np.where(in_prompt, position_ids, following[:, None]).astype("int32")


class _Qwen35Model(BoundTask[Qwen35Adapter]):
    """Qwen3.5, bound to a batch. Each position enters the recurrent state once."""

    def prefill(self) -> tuple[_Cache, Tensor | None]:
        batch = self._batch
        token_ids = ops.where(batch.prompt_mask, batch.token_ids, 0)
        last_column = batch.start - 1  # The first step reads it.
        hidden, cache = self._run(
            token_ids, self._empty_cache(), 0, self.length, num_read=last_column
        )
        search_cache = rows.repeat(cache, self._config.rows_per_prompt)
        if not self._config.needs_hidden:
            return search_cache, None
        last_hidden, _ = self._run(token_ids, cache, last_column, 1)
        hidden = backend.update_slice(hidden, last_hidden, last_column, axis=1)
        return search_cache, hidden

    def forward(self, token_ids: Tensor, cache: _Cache, index: Tensor) -> Prediction:
        repeats = self._config.rows_per_prompt
        hidden, cache = self._run(token_ids, cache, index - 1, 1, repeats=repeats)
        logits = self._adapter.backbone.token_embedding(hidden, reverse=True)
        return self._adapter.checked_logits(logits[:, 0]), hidden[:, 0], cache

    def resize(self, cache: _Cache) -> _Cache:
        layers = self._adapter.backbone.transformer_layers
        return tuple(
            tensors
            if _is_recurrent(layer)
            else (resize_axis(tensors[0], self.length, _TIME_AXIS),)
            for layer, tensors in zip(layers, cache, strict=True)
        )

    def _empty_cache(self) -> _Cache:
        backbone = self._adapter.backbone
        num_prompts = ops.shape(self._batch.token_ids)[0]
        heads = backbone.linear_num_value_heads
        key_size = backbone.linear_key_head_dim
        value_size = backbone.linear_value_head_dim
        channels = 2 * backbone.linear_num_key_heads * key_size + heads * value_size
        window_shape = (num_prompts, channels, backbone.linear_conv_kernel_dim - 1)
        state_shape = (num_prompts, heads, key_size, value_size)
        kv_heads = backbone.num_key_value_heads
        kv_shape = (num_prompts, 2, self.length, kv_heads, backbone.head_dim)

        def zeros(layer: keras.Layer) -> tuple[Tensor, ...]:
            if not _is_recurrent(layer):
                return (ops.zeros(kv_shape, layer.compute_dtype),)
            window = ops.zeros(window_shape, layer.compute_dtype)
            return window, ops.zeros(state_shape, "float32")

        return tuple(zeros(layer) for layer in backbone.transformer_layers)

    def _run(
        self,
        token_ids: Tensor,
        cache: _Cache,
        start: int | Tensor,
        num_columns: int,
        *,
        repeats: int = 1,
        num_read: Tensor | None = None,
    ) -> tuple[Tensor, _Cache]:
        """Returns the hidden states of some columns of the buffer, and the new cache.

        Args:
            token_ids: The whole buffer, `[R, T]`.
            cache: It has seen the columns before `start`.
            start: The first column.
            num_columns: How many columns the pass has.
            repeats: How many of the R rows belong to each prompt.
            num_read: In a prefill, how many of the columns enter the recurrent state.
        """
        columns = start + ops.arange(num_columns, dtype="int32")

        def model_input(key: str, axis: int = 1) -> Tensor | None:
            values = self._batch.model_inputs.get(key)
            if values is None:
                return None
            return rows.repeat(backend.gather(values, columns, axis=axis), repeats)

        backbone = self._adapter.backbone
        hidden = backbone.token_embedding(backend.gather(token_ids, columns, axis=1))
        if (is_image := model_input(_IMAGE_MASK)) is not None:
            images = ops.cast(model_input(self._adapter.embeddings_key), hidden.dtype)
            hidden = ops.where(ops.expand_dims(is_image, -1), images, hidden)
        position_ids = model_input(_POSITION_IDS, axis=2)

        new_cache = []
        for layer, tensors in zip(backbone.transformer_layers, cache, strict=True):
            call = backend.user_function(layer)
            if not _is_recurrent(layer):
                hidden, *updated = call(
                    hidden,
                    self_attention_cache=tensors[0],
                    self_attention_cache_update_index=start,
                    position_ids=position_ids,
                )
            elif num_read is None:
                hidden, *updated = call(hidden, self_attention_cache=tensors)
            else:
                # An empty state stays empty under inputs of zeros. So the columns to
                # read move to the end of the pass, and zeros go before them.
                padded = _shift_right(hidden, num_columns - num_read)
                padded, *updated = call(padded, self_attention_cache=tensors)
                hidden = _shift_right(padded, num_read - num_columns)
            new_cache.append(tuple(updated))
        return backbone.layer_norm(hidden), tuple(new_cache)


def _shift_right(hidden: Tensor, by: Tensor) -> Tensor:
    """Moves `[B, T, size]` along T, to the left if `by` is negative. Zeros come in."""
    length = hidden.shape[1]
    sources = ops.arange(length, dtype="int32") - by
    clipped = ops.clip(sources, 0, length - 1)
    moved = backend.gather(hidden, clipped, axis=1)
    is_inside = ops.reshape(ops.equal(sources, clipped), (1, length, 1))
    return ops.where(is_inside, moved, ops.zeros_like(moved))
