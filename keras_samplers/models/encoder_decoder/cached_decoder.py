"""Lets the `model` of an `EncoderDecoder` define its own cache, as causal models do."""

import inspect

from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding.batch import Batch
from keras_samplers.models import keras_masks
from keras_samplers.models.adapters.custom_cache import CacheMethods
from keras_samplers.models.encoder_decoder import split
from keras_samplers.models.encoder_decoder.layout import Role
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.encoder_decoder.split import Memory
from keras_samplers.models.encoder_decoder.trials import Trial


class DecoderCacheMethods(CacheMethods):
    """Calls the two methods of a decoder, which also get the encoder's output.

    `call_with_cache` takes the inputs of `call`, with one target id in each row.
    `init_cache` gets the encoder's output if it has a third parameter.
    """

    def __init__(self, net: EncoderDecoder, trial: Trial) -> None:
        super().__init__(net.model)
        self.split, self._inputs = split.split_at_encoder(net, trial)
        self._trial = trial
        layout = net._layout()
        keys = [x.name for x in layout.inputs] if layout.container is dict else None
        self._source_keys = [
            keys[i] if keys else i
            for i, role in enumerate(layout.roles)
            if role in (Role.SOURCE, Role.SOURCE_MASK)
        ]

    def memory(self, batch: Batch) -> Memory:
        return self.split.encode(batch.model_inputs)

    def trial_memory(self, num_rows: int) -> Memory:
        source = self._trial.source.repeat(num_rows, axis=0)
        return self.split.encode(self._trial.with_source(source).tensors())

    def init_cache(self, num_rows: int | Tensor, length: int, memory: Memory) -> Tree:
        init_cache = self._model.init_cache
        if len(inspect.signature(init_cache).parameters) < 3:
            return super().init_cache(num_rows, length, memory)
        inputs = self._packed(memory, None)
        sources = [inputs[key] for key in self._source_keys]
        encoding = sources[0] if len(sources) == 1 else sources
        return backend.user_function(init_cache)(num_rows, length, encoding)

    def call_with_cache(
        self, token_ids: Tensor, cache: Tree, index: Tensor, memory: Memory
    ) -> Tree:
        inputs = self._packed(memory, token_ids)
        return super().call_with_cache(inputs, cache, index, memory)

    def _packed(self, memory: Memory, token_ids: Tensor | None) -> Tree:
        """The inputs of the model's `call`."""
        values = {
            symbol: keras_masks.with_mask(*pair)
            for symbol, pair in zip(self.split.memory, memory, strict=True)
        }
        if token_ids is not None:
            values[split.TARGET] = token_ids
            values[split.TARGET_PADDING_MASK] = ops.ones_like(token_ids, dtype="bool")
        return tree.map_structure(values.get, self._inputs)
