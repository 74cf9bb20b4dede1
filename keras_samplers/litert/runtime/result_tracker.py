"""Collects the outputs of a file's steps, and ends the rows that the file cannot."""

import numpy as np

from keras_samplers.calls import results
from keras_samplers.calls.call import Call
from keras_samplers.datatypes.result import LENGTH, RUNNING, STOP, fields_of
from keras_samplers.litert.runtime.manifest import Manifest
from keras_samplers.litert.runtime.runtimes import Arrays
from keras_samplers.text.prompt_batch import resize

_Sequence = tuple[int, int]  # A prompt's row in the batch, and which of its sequences.


class ResultTracker:
    """Keeps each sequence of a batch as it was when it ended.

    A file knows no stop strings, and one without a manifest takes no limit. So this
    class looks for both on the host, while the file may go on with such a row.

    Attributes:
        result: The result so far, which `update` changes in place.
    """

    def __init__(
        self, manifest: Manifest, call: Call, prompt_indices: np.ndarray
    ) -> None:
        self._manifest = manifest
        self._automata = [call.stop_automata[i] for i in prompt_indices]
        self._starts = call.prompts.lengths[prompt_indices]
        self._limits = call.limits.max_new_tokens[prompt_indices]
        length = call.limits.length
        prompt_ids = resize(call.prompts.token_ids[prompt_indices], length)
        sequences = manifest.num_return_sequences
        self.result = results.blank(len(prompt_indices), sequences, length)
        self.result.token_ids[:] = prompt_ids[:, None]
        self.result.lengths[:] = self._starts[:, None]
        self.result.finish_reasons[self._limits == 0] = LENGTH
        self._automaton_states = np.zeros_like(self.result.lengths)

    @property
    def running(self) -> np.ndarray:
        """bool `[B, N]`: the sequences that have yet to end."""
        return self.result.finish_reasons == RUNNING

    def update(self, outputs: Arrays) -> None:
        """Takes in the outputs of one `step`."""
        revises = self._manifest.revises
        if revises and not outputs["done"]:  # Beams may still change places.
            return
        was_running = self.running
        previous_lengths = self.result.lengths.copy()
        for name, field in fields_of(self.result).items():
            values = outputs[name][: len(field)]
            if field.ndim == 3:
                values = values[..., : field.shape[2]]
            field[was_running] = values[was_running]
        # The converter turns `-inf` into the lowest finite number.
        self.result.scores[self.result.scores < -1e37] = -np.inf
        if revises:
            return
        for sequence in zip(*was_running.nonzero(), strict=True):
            if stop := self._stop_string_end(sequence, previous_lengths[sequence]):
                self._end(sequence, stop, STOP)
            else:
                self._apply_limit(sequence)

    def _stop_string_end(self, sequence: _Sequence, first_new: int) -> int | None:
        """The position after the first new token that completes a stop string."""
        row, _ = sequence
        if (automaton := self._automata[row]) is None:
            return None
        settings = self._manifest.sampler
        earliest = max(
            self._starts[row] + settings.get("min_new_tokens", 0),
            settings.get("min_length", 0),
        )
        new = self.result.token_ids[sequence][first_new : self.result.lengths[sequence]]
        for position, token in enumerate(new, first_new):
            transition = automaton.transitions[self._automaton_states[sequence], token]
            self._automaton_states[sequence], matched = divmod(transition, 2)
            if matched and position >= earliest:
                return position + 1
        return None

    def _apply_limit(self, sequence: _Sequence) -> None:
        row, _ = sequence
        end = self._starts[row] + self._limits[row]
        length = self.result.lengths[sequence]
        if length > end or (length == end and self.running[sequence]):
            self._end(sequence, end, LENGTH)

    def _end(self, sequence: _Sequence, length: int, finish_reason: int) -> None:
        result = self.result
        result.token_ids[sequence][length:] = 0
        result.token_log_probs[sequence][length:] = 0
        result.scores[sequence] = result.token_log_probs[sequence].sum()
        result.lengths[sequence] = length
        result.finish_reasons[sequence] = finish_reason
