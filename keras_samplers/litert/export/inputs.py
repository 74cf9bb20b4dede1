"""The inputs of an exported file, and how they become the engine's `Batch`."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.table_layout import FIRST, START, TokenTable
from keras_samplers.decoding.batch import Batch, row_seeds
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.litert.export import runtime_settings, source_inputs, whisper_inputs
from keras_samplers.litert.runtime import stored_spec
from keras_samplers.litert.runtime.manifest import SOURCE_LENGTHS
from keras_samplers.litert.runtime.settings import RUNTIME_SETTINGS
from keras_samplers.logits.processors.token_automaton import TokenAutomaton, join_tables
from keras_samplers.speech.whisper_spec import WhisperSpec
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.prompt_batch import (
    SOURCE_CONTEXT,
    SOURCE_FLOATS,
    SOURCE_IDS,
    SOURCE_KEYS,
    SOURCE_MASK,
)

Tensors: TypeAlias = dict[str, Tensor]  # Inputs or outputs of a signature, by name.

FILE_ID = "file_id"  # int32 `[B]`, in the state of a file with a prompt cache.
_VALID_SOURCE = "valid_source"  # bool `[B]`, all that the state keeps of a source.


class FileInputSpec(NamedTuple):
    """The shape and the dtype of one input. A batch size of `None` means any."""

    shape: tuple[int | None, ...]
    dtype: str


@dataclasses.dataclass(frozen=True)
class FileInputs:
    """Describes what `generate` and `prefill` take, and reads it inside the graph.

    A file cannot raise an error, so a row whose inputs are not valid gets no tokens.

    Attributes:
        strategy: The sampler that is built into the file.
        length: T, the length of the buffers, prompt included.
        batch_size: B, or `None` if the file takes any number of rows.
        vocab_size: Ids must be below it.
        seq2seq: Whether the file also takes an encoder's source.
        encoder_decoder: The sources that it takes, if the model is an `EncoderDecoder`.
        stop_ids: int32 `[1, S]`, or `None` if no id stops a sequence.
        settings: The default of each runtime setting, which is an input `[B]`. Empty
            if the file takes none.
        token_tables: One automaton for each constraint in the file.
        chooses_constraint: Whether the input `constraint` `[B]` chooses among them.
        processor_tables: Those of the model's adapter.
        file_id: Marks the state as this file's. `None` without a prompt cache.
    """

    strategy: Strategy
    length: int
    batch_size: int | None
    vocab_size: int
    seq2seq: bool
    encoder_decoder: EncoderDecoderSpec | None
    stop_ids: Tensor | None
    settings: dict[str, int | float]
    token_tables: tuple[TokenTable, ...]
    chooses_constraint: bool
    processor_tables: Mapping[str, Tensor]
    file_id: int | None

    def specs(self) -> dict[str, FileInputSpec]:
        """The shape and the dtype of each input, by name."""
        buffers = FileInputSpec((self.batch_size, self.length), "int32")
        per_row = FileInputSpec((self.batch_size,), "int32")
        specs = {"token_ids": buffers, "prompt_lengths": per_row, "seed": per_row}
        spec = self.encoder_decoder
        source_shape = stored_spec.buffer_shape(spec) if spec else (self.length,)
        if spec is not None and not spec.takes_ids:
            specs[SOURCE_FLOATS] = FileInputSpec(
                (self.batch_size, *source_shape), "float32"
            )
        elif self.seq2seq:
            specs[SOURCE_IDS] = FileInputSpec((self.batch_size, *source_shape), "int32")
            specs[SOURCE_LENGTHS] = per_row
        if spec is not None:
            specs |= dict.fromkeys(spec.prompt_inputs, per_row)
            if spec.context_size:
                shape = (self.batch_size, spec.context_size)
                specs[SOURCE_CONTEXT] = FileInputSpec(shape, "float32")
        for name in self.settings:
            specs[name] = FileInputSpec(per_row.shape, RUNTIME_SETTINGS[name].dtype)
        if self.chooses_constraint:
            specs["constraint"] = per_row
        return specs

    def completed(self, inputs: Tensors) -> Tensors:
        """Adds `max_new_tokens` if it is no input, and expands `seed` to `[B, 3]`.

        Both become part of the state that `prefill` returns. There `load_litert` can
        replace them, so even a file without runtime settings takes a limit.

        It also checks the source of an `EncoderDecoder`.
        """
        if self.encoder_decoder is not None:
            model_inputs, valid = source_inputs.read(inputs, self.encoder_decoder)
            if isinstance(self.encoder_decoder, WhisperSpec):
                prompts, fits = whisper_inputs.extend_prompts(
                    inputs, self.encoder_decoder
                )
                inputs = inputs | prompts
                valid = ops.logical_and(valid, fits)
            inputs = inputs | model_inputs | {_VALID_SOURCE: valid}
        if self.file_id is not None:
            inputs = inputs | {FILE_ID: ops.zeros_like(inputs["seed"]) + self.file_id}
        no_limit = ops.zeros_like(inputs["seed"]) + self.length
        seeds = row_seeds(backend.split_words(inputs["seed"]), inputs["token_ids"])
        return {"max_new_tokens": no_limit} | inputs | {"seed": seeds}

    def for_steps(self, inputs: Tensors) -> Tensors:
        """Those of the `completed` inputs that `step` needs."""
        if self.encoder_decoder is None:
            return inputs
        source_names = {
            *SOURCE_KEYS,
            SOURCE_LENGTHS,
            *self.encoder_decoder.prompt_inputs,
        }
        return {name: inputs[name] for name in inputs if name not in source_names}

    def batch(self, inputs: Tensors) -> tuple[Batch, Tensor]:
        """Builds the engine's batch from the inputs that `self.completed` returned.

        Returns:
            The batch, and bool `[B]`, which says of each row whether it is valid.
        """
        token_ids, prompt_mask, valid = source_inputs.read_ids(
            inputs["token_ids"], inputs["prompt_lengths"], self.vocab_size
        )
        if self.file_id is not None:
            valid = ops.logical_and(valid, inputs[FILE_ID] == self.file_id)
        params = self.strategy.tensors()
        tables = self.strategy.tables(shared=False)
        model_inputs = {}
        if self.encoder_decoder is not None:
            model_inputs = {x: inputs[x] for x in inputs if x in SOURCE_KEYS}
            valid = ops.logical_and(valid, inputs[_VALID_SOURCE])
        elif self.seq2seq:
            source_ids, source_mask, valid_source = source_inputs.read_ids(
                inputs[SOURCE_IDS], inputs[SOURCE_LENGTHS], self.vocab_size
            )
            model_inputs = {SOURCE_IDS: source_ids, SOURCE_MASK: source_mask}
            valid = ops.logical_and(valid, valid_source)
        if self.settings:
            settings = {name: inputs[name] for name in self.settings}
            setting_params, valid_settings = runtime_settings.params(
                settings, self.vocab_size
            )
            params = params | setting_params
            valid = ops.logical_and(valid, valid_settings)
        if self.token_tables:
            tables, bases = join_tables(self.token_tables, shared=False)
            start = ops.full((1,), FIRST if self.seq2seq else START, "int32")
            params = params | TokenAutomaton.batch_params(start=start)
        if self.chooses_constraint:
            choice = ops.clip(inputs["constraint"], -1, len(bases) - 1)
            # The choice -1 gets the base -1, which means no constraint.
            base = backend.gather(np.array([-1, *bases], "int32"), choice + 1)
            params = params | TokenAutomaton.batch_params(base=base)
            valid = ops.logical_and(valid, choice == inputs["constraint"])
        batch = Batch(
            token_ids,
            prompt_mask,
            params,
            tables | dict(self.processor_tables),
            model_inputs=model_inputs,
            max_new_tokens=ops.where(valid, inputs["max_new_tokens"], 0),
            stop_ids=self.stop_ids,
            seeds=inputs["seed"],
        )
        return batch.completed(), valid
