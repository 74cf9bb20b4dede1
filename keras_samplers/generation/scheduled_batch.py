"""`ScheduledBatch`: what the scheduler hands to a runner."""

import dataclasses

import numpy as np
from keras import ops

from keras_samplers.datatypes.result import Result, map_fields
from keras_samplers.decoding import alignment
from keras_samplers.decoding.batch import Batch
from keras_samplers.logits.params import Params


@dataclasses.dataclass(frozen=True)
class ScheduledBatch:
    """Some of a request's prompts, laid out in the rows of a buffer on the host.

    Attributes:
        prompt_indices: Which prompt each row holds. Any further rows are filler, which
            rounds the batch up to a compiled size and generates nothing.
        batch: The rows as NumPy arrays, without their samplers' params.
        sampler_params: The params of each row's sampler.
        left_padding: int `[rows]`, how far each prompt was moved to the right.
        longest_prompt: The length of the longest prompt.
        end: The position after the last token that may be generated.
        resizable: Whether the model may be given a shorter part of the buffer. It may
            not if the user laid the buffer out, in an input dict.
    """

    prompt_indices: np.ndarray
    batch: Batch
    sampler_params: list[Params]
    left_padding: np.ndarray
    longest_prompt: int
    end: int
    resizable: bool

    @property
    def rows(self) -> int:
        """The number of rows, filler included."""
        return self.batch.token_ids.shape[0]

    @property
    def buffer_length(self) -> int:
        return self.batch.token_ids.shape[1]

    def to_host(self, result: Result) -> Result:
        """This batch's `result` as NumPy arrays, without filler or left padding."""
        count = len(self.prompt_indices)
        arrays = map_fields(lambda x: ops.convert_to_numpy(x)[:count], result)
        return alignment.shift_back(arrays, self.left_padding[:count], self.end)
