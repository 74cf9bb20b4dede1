"""The inputs of an exported file, and the `Batch` that they stand for."""

import dataclasses
from typing import Any

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._table_layout import FIRST, START, TokenTable
from keras_samplers._typing import Tensor
from keras_samplers.decoding.batch import Batch, positions, row_seeds
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.processors import token_automaton
from keras_samplers.models.export import runtime_settings
from keras_samplers.models.litert.manifest import SOURCE_LENGTHS
from keras_samplers.models.litert.settings import SETTINGS
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK

Tensors = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class FileInputs:
    """A file cannot raise, so a row that is not valid gets no tokens.

    Attributes:
        settings: The default of each setting that is an input.
        tables: Those of the constraints.
        chooses: Whether the input `constraint` picks among them.
    """

    strategy: Strategy
    length: int
    batch_size: int | None
    vocab_size: int
    seq2seq: bool
    stop_ids: Tensor | None
    settings: dict[str, Any]
    tables: tuple[TokenTable, ...]
    chooses: bool

    def specs(self) -> dict[str, tuple[tuple[Any, ...], str]]:
        """The shape and the type of each."""
        rows = (self.batch_size,), "int32"
        buffers = (self.batch_size, self.length), "int32"
        specs: dict[str, Any] = {"token_ids": buffers}
        specs |= {"prompt_lengths": rows, "seed": rows}
        if self.seq2seq:
            specs |= {SOURCE_IDS: buffers, SOURCE_LENGTHS: rows}
        specs |= {name: (rows[0], SETTINGS[name].dtype) for name in self.settings}
        return specs | ({"constraint": rows} if self.chooses else {})

    def completed(self, inputs: Tensors) -> Tensors:
        """With a limit, and with `Batch.seeds` for the seed.

        Both are part of a file's state, where `load_litert` can replace them.
        """
        limits = ops.zeros_like(inputs["seed"]) + self.length
        seeds = row_seeds(backend.split_words(inputs["seed"]), inputs["token_ids"])
        return {"max_new_tokens": limits} | inputs | {"seed": seeds}

    def batch(self, inputs: Tensors) -> tuple[Batch, Tensor]:
        """From `completed` inputs: the batch, and which of its rows are valid."""
        ids, mask, valid = self._read(inputs["token_ids"], inputs["prompt_lengths"])
        params, tables = self.strategy.tensors(), self.strategy.tables(shared=False)
        model_inputs = {}
        if self.seq2seq:
            *source, good = self._read(inputs[SOURCE_IDS], inputs[SOURCE_LENGTHS])
            model_inputs = dict(zip((SOURCE_IDS, SOURCE_MASK), source, strict=True))
            valid = ops.logical_and(valid, good)
        if self.settings:
            given = {name: inputs[name] for name in self.settings}
            own, good = runtime_settings.params(given, self.vocab_size)
            params, valid = params | own, ops.logical_and(valid, good)
        if self.tables:
            tables, bases = token_automaton.joined(self.tables, shared=False)
            start = FIRST if self.seq2seq else START
            params["TokenAutomaton.start"] = ops.full((1,), start, "int32")
        if self.chooses:
            choice = ops.clip(inputs["constraint"], -1, len(bases) - 1)
            with_none = np.array([-1, *bases], "int32")
            params["TokenAutomaton.base"] = backend.gather(with_none, choice + 1)
            valid = ops.logical_and(valid, choice == inputs["constraint"])
        batch = Batch(
            ids,
            mask,
            params,
            tables,
            model_inputs=model_inputs,
            max_new_tokens=ops.where(valid, inputs["max_new_tokens"], 0),
            stop_ids=self.stop_ids,
            seeds=inputs["seed"],
        )
        return batch.completed(), valid

    def _read(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Ids that are safe to look up, their mask, and whether each row was valid."""
        mask = positions(ids) < ops.maximum(lengths, 1)[:, None]
        known = ops.logical_and(ids >= 0, ids < self.vocab_size)
        sound = ops.all(ops.logical_or(known, ops.logical_not(mask)), axis=-1)
        safe = ops.where(ops.logical_and(known, mask), ids, 0)
        return safe, mask, ops.logical_and(sound, lengths > 0)
