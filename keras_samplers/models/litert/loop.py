"""Runs a batch through `prefill` and `step`, and ends the rows that the file cannot."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_samplers.decoding.result import LENGTH, RUNNING, STOP, Result, fields_of
from keras_samplers.models import results
from keras_samplers.models.call import Call
from keras_samplers.models.litert.manifest import SOURCE_LENGTHS, Manifest, stage_length
from keras_samplers.models.litert.runtimes import Arrays, Runtime
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK, mask_ends, resize


def run(
    runtime: Runtime, manifest: Manifest, call: Call, own: Arrays, numbers: np.ndarray
) -> Iterator[Result]:
    """The result of the prompts `numbers` after each step, in the same arrays.

    `own` has the file's other inputs, for all prompts.
    """
    rows = np.resize(numbers, manifest.batch_size or len(numbers))
    watch = _Watch(manifest, call, numbers)
    if not watch.running.any():
        yield watch.result
        return
    inputs = {name: x[rows] for name, x in own.items()} | _prompts(manifest, call, rows)
    outputs, layout = runtime.run("prefill", **inputs), manifest.state
    if layout is not None:
        outputs[layout.seeds] = call.seeds[rows]
        outputs[layout.max_new_tokens] = call.limits.max_new_tokens[rows]
    axes = layout.time_axes if layout else {}
    position = int(inputs["prompt_lengths"].min().clip(1))
    while True:
        # The KV cache is kept short. With `axes`, a step takes one position.
        length = min(stage_length(position), manifest.max_length)
        outputs |= {name: resize(outputs[name], length, x) for name, x in axes.items()}
        stepper, outputs = runtime.stepper(outputs, axes), {}
        while not axes or position <= length:
            watch.update(stepper.step())
            position += 1
            yield watch.result
            if not watch.running.any():
                return
        outputs = stepper.outputs()


def _prompts(manifest: Manifest, call: Call, rows: np.ndarray) -> Arrays:
    prompts, seeds = call.prompts.take(rows), call.seeds[rows]
    inputs = {
        "token_ids": resize(prompts.token_ids, manifest.max_length),
        "prompt_lengths": prompts.lengths,
        "seed": seeds[:, 0] + seeds[:, 2],  # For a file whose state is opaque.
    }
    if manifest.seq2seq:
        source = prompts.model_inputs
        inputs[SOURCE_IDS] = resize(source[SOURCE_IDS], manifest.max_length)
        inputs[SOURCE_LENGTHS] = mask_ends(source[SOURCE_MASK] > 0)
    return {name: x.astype("int32") for name, x in inputs.items()}


class _Watch:
    """Keeps each sequence as it was when it ended, by the file or by a stop string."""

    def __init__(self, manifest: Manifest, call: Call, numbers: np.ndarray) -> None:
        self._manifest, self._call, self._numbers = manifest, call, numbers
        count, length = manifest.num_return_sequences, call.limits.length
        self._starts = call.prompts.lengths[numbers]
        self._limits = call.limits.max_new_tokens[numbers]
        self.result = result = results.blank(len(numbers), count, length)
        result.token_ids[:] = resize(call.prompts.token_ids[numbers], length)[:, None]
        result.lengths[:] = self._starts[:, None]
        result.finish_reasons[self._limits == 0] = LENGTH
        self._states = np.zeros_like(result.lengths)  # In the stop strings' automata.

    @property
    def running(self) -> np.ndarray:
        return self.result.finish_reasons == RUNNING

    def update(self, outputs: Arrays) -> None:
        revises = self._manifest.revises
        if revises and not outputs["done"]:
            return
        running, before = self.running, self.result.lengths.copy()
        for name, kept in fields_of(self.result).items():
            new = outputs[name][: len(running)]
            kept[running] = (new[..., : kept.shape[2]] if kept.ndim == 3 else new)[
                running
            ]
        # The converter turns `-inf` into the lowest finite number.
        self.result.scores[self.result.scores < -1e37] = -np.inf
        for place in () if revises else zip(*running.nonzero(), strict=True):
            self._look_for_end(place, before[place])

    def _look_for_end(self, place: Any, seen: int) -> None:
        result, row = self.result, place[0]
        automaton = self._call.stop_automata[self._numbers[row]]
        start, own = self._starts[row], self._manifest.sampler
        earliest = max(start + own.get("min_new_tokens", 0), own.get("min_length", 0))
        for index in range(seen, min(result.lengths[place], result.token_ids.shape[2])):
            if automaton is not None:
                entry = automaton.transitions[
                    self._states[place], result.token_ids[place][index]
                ]
                self._states[place], hit = divmod(entry, 2)
                if hit and index >= earliest:
                    return self._end(place, index + 1, STOP)
        end = start + self._limits[row]
        if result.lengths[place] > end or (
            result.lengths[place] == end and self.running[place]
        ):
            self._end(place, end, LENGTH)

    def _end(self, place: Any, length: int, reason: int) -> None:
        result = self.result
        result.token_ids[place][length:] = result.token_log_probs[place][length:] = 0
        result.scores[place] = result.token_log_probs[place].sum()
        result.lengths[place], result.finish_reasons[place] = length, reason
