"""Makes a file run an `EncoderDecoder` on one source at a time, in a loop.

Two kinds of model need that. One that reads padding must see each source at its own
length. And a recurrent layer converts to LiteRT only with a fixed number of rows.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch, mask_ends
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.ensemble import EnsembleAdapter
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.transformer.layers import Layer
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.prompt_batch import SOURCE_MASK

# Takes a prompt's index, and whether to cut the padding off what it reads. It returns
# tensors with that prompt's rows on axis 0. Uncut, their shapes are static.
_PromptFunction = Callable[[Tensor, bool], Tree]
# For each axis of a tensor, its real size, or `None` if all of the axis is real.
_Sizes = tuple[Tensor | None, ...]


def reads_padding(spec: EncoderDecoderSpec) -> bool:
    """Whether the padding in a file's buffer of source ids could change an answer."""
    return spec.takes_ids and not spec.paddable


def adapter_for(adapter: Adapter, spec: EncoderDecoderSpec) -> Adapter:
    """Returns an adapter like `adapter`, which encodes each source alone.

    The fast path masks the padding of its memory, so its steps take the whole batch.
    Any other decoder also runs once for each source.
    """
    if isinstance(adapter, EnsembleAdapter):
        return adapter.map_members(lambda member: adapter_for(member, spec))
    if not isinstance(adapter, FastAdapter):
        return _OneByOneAdapter(adapter, spec)
    looped = copy.copy(adapter)
    if (front_end := adapter.transformer.front_end) is not None:
        encode = functools.partial(_encode_each, front_end, spec)
        looped.transformer = adapter.transformer._replace(front_end=encode)
    return looped


def _encode_each(
    front_end: Layer, spec: EncoderDecoderSpec, model_inputs: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """As `front_end`. Both its sequence and its mask are padded with zeros."""

    def encode(prompt: Tensor, cut: bool) -> Tree:
        return front_end(_source_of(model_inputs, prompt, spec, cut))

    return _for_each_prompt(encode, next(iter(model_inputs.values())))


class _OneByOneAdapter(Adapter):
    def __init__(self, adapter: Adapter, spec: EncoderDecoderSpec) -> None:
        self._adapter = adapter
        self._spec = spec
        self.vocab_size = adapter.vocab_size
        self.seq2seq = adapter.seq2seq
        self.encoder_decoder = adapter.encoder_decoder

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        bind = functools.partial(self._adapter.bind, length=length, config=config)
        return _OneByOneModel(bind, batch, self._spec, config.rows_per_prompt)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return self._adapter.row_bytes(length, config)


class _PaddedCache(NamedTuple):
    """The caches of all prompts, each padded to the shapes of the longest source.

    Attributes:
        tensors: A cache of the model's own structure.
        sizes: One for each of its leaves, with int32 `[B]` for a size.
    """

    tensors: Tree
    sizes: list[_Sizes]


class _OneByOneModel(LanguageModel):
    """Binds a model to each prompt of a batch in turn."""

    def __init__(
        self,
        bind: Callable[[Batch], LanguageModel],
        batch: Batch,
        spec: EncoderDecoderSpec,
        rows_per_prompt: int,
    ) -> None:
        self._bind = bind
        self._batch = batch
        self._spec = spec
        self._rows_per_prompt = rows_per_prompt
        self._whole_batch = bind(batch)
        self.vocab_size = self._whole_batch.vocab_size
        self.length = self._whole_batch.length
        self.can_verify = self._whole_batch.can_verify

    def prefill(self) -> tuple[_PaddedCache, Tensor | None]:
        def prefill(prompt: Tensor, cut: bool) -> Tree:
            source = _source_of(self._batch.model_inputs, prompt, self._spec, cut)
            return self._model_for(prompt, source).prefill()

        # The axes that depend on a source's length are open when that is cut.
        examples = tree.flatten(_trace(prefill, cut=True)[0])

        def prefill_and_measure(prompt: Tensor, cut: bool) -> Tree:
            cache, hidden = prefill(prompt, cut)
            sizes = list(map(_open_sizes, tree.flatten(cache), examples))
            return _PaddedCache(cache, sizes), hidden

        return _for_each_prompt(prefill_and_measure, self._batch.token_ids)

    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        logits, hidden, cache = self._run(
            lambda model, *state: model.forward(*state, index), token_ids, cache
        )
        return logits, hidden, cache

    def verify(
        self, token_ids: Tensor, cache: Tree, index: Tensor, k: int
    ) -> tuple[Tensor, Tree]:
        logits, cache = self._run(
            lambda model, *state: model.verify(*state, index, k), token_ids, cache
        )
        return logits, cache

    def reorder(self, cache: _PaddedCache, parents: Tensor) -> _PaddedCache:
        return cache._replace(tensors=self._whole_batch.reorder(cache.tensors, parents))

    def _run(
        self,
        method: Callable[[LanguageModel, Tensor, Tree], Tree],
        token_ids: Tensor,
        cache: _PaddedCache,
    ) -> Tree:
        """Calls `method` with each prompt's model, ids and cache.

        Its last output is the new cache.
        """

        def run(prompt: Tensor, cut: bool) -> Tree:
            count = self._rows_per_prompt
            indices = prompt * count + backend.arange(count)
            ids, tensors = rows.take((token_ids, cache.tensors), indices)
            if cut:
                pairs = zip(tree.flatten(tensors), cache.sizes, strict=True)
                leaves = [_cut(leaf, sizes, prompt) for leaf, sizes in pairs]
                tensors = tree.pack_sequence_as(tensors, leaves)
            model = self._model_for(prompt, {})
            model.prepare()
            return method(model, ids, tensors)

        *outputs, tensors = _for_each_prompt(run, self._batch.token_ids)
        return *outputs, cache._replace(tensors=tensors)

    def _model_for(self, prompt: Tensor, source: dict[str, Tensor]) -> LanguageModel:
        batch = self._batch
        per_row_fields = batch._replace(stop_ids=None, tables={}, model_inputs={})
        single = rows.take(per_row_fields, prompt[None])
        return self._bind(
            single._replace(
                stop_ids=batch.stop_ids, tables=batch.tables, model_inputs=source
            )
        )


def _source_of(
    model_inputs: Mapping[str, Tensor],
    prompt: Tensor,
    spec: EncoderDecoderSpec,
    cut: bool,
) -> dict[str, Tensor]:
    """The model's inputs for one prompt."""
    source = rows.take(dict(model_inputs), prompt[None])
    if not (cut and reads_padding(spec)):
        return source
    length = mask_ends(source[SOURCE_MASK])[0]
    return {name: tensor[:, :length] for name, tensor in source.items()}


def _open_sizes(tensor: Tensor | None, example: Tensor | None) -> _Sizes:
    """The sizes `[1]` of `tensor` along the axes that `example` leaves open."""
    if example is None:
        return ()
    return tuple(
        tf.shape(tensor)[axis : axis + 1] if axis and size is None else None
        for axis, size in enumerate(example.shape)
    )


def _cut(tensor: Tensor | None, sizes: _Sizes, prompt: Tensor) -> Tensor | None:
    """Takes the padding off one prompt's part of a `_PaddedCache`."""
    if tensor is None:
        return None
    ends = [None if size is None else backend.gather(size, prompt) for size in sizes]
    return tensor[tuple(map(slice, ends))]


def _for_each_prompt(function: _PromptFunction, like: Tensor) -> Tree:
    """Joins the outputs of `function` for each row of `like`, padded with zeros."""
    num_prompts = ops.shape(like)[0]
    examples = _trace(function, cut=False)

    def zeros(example: Tensor) -> Tensor:
        count, *rest = example.shape
        return tf.zeros((num_prompts * count, *rest), example.dtype)

    def add_prompt(state: tuple[Tensor, Tree]) -> tuple[Tensor, Tree]:
        prompt, joined = state

        def write(example: Tensor, buffer: Tensor, output: Tensor) -> Tensor:
            return backend.update_slice(buffer, output, prompt * example.shape[0], 0)

        # The converter lowers loops in the order of their names, and fails if a layer's
        # loop sorts before this one's "body", as that of `Bidirectional` would.
        with tf.name_scope("source"):
            outputs = _call(function, prompt, cut=True)
        return prompt + 1, rows.map_rows(write, examples, joined, outputs)

    start = ops.zeros((), "int32"), rows.map_rows(zeros, examples)
    return backend.while_loop(lambda state: state[0] < num_prompts, add_prompt, start)[
        1
    ]


def _trace(function: _PromptFunction, cut: bool) -> Tree:
    """Symbolic tensors with the shapes and dtypes of the outputs. It runs no op."""
    traced = tf.function(lambda prompt: _call(function, prompt, cut), autograph=False)
    return traced.get_concrete_function(tf.TensorSpec((), "int32")).structured_outputs


def _call(function: _PromptFunction, prompt: Tensor, cut: bool) -> Tree:
    try:
        return function(prompt, cut)
    except Exception as error:  # It runs the user's code.
        if not cut:
            raise
        raise ValueError(
            "This model reads padding, so a file must run it on sources whose length "
            "is a tensor. Use `keras.ops.shape` for that length, mask the padding, or "
            "fix the length of the source's `Input`. "
            f"Received: a model that then raises the {type(error).__name__} above"
        ) from error
