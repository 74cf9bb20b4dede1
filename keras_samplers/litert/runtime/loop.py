"""Runs a batch through an exported file's `prefill` and `step`."""

from collections.abc import Iterator

import numpy as np

from keras_samplers.calls.call import Call
from keras_samplers.datatypes.result import Result
from keras_samplers.litert.runtime import stored_spec
from keras_samplers.litert.runtime.cached_state import CachedState
from keras_samplers.litert.runtime.manifest import (
    SOURCE_LENGTHS,
    Manifest,
    stage_length,
)
from keras_samplers.litert.runtime.result_tracker import ResultTracker
from keras_samplers.litert.runtime.runtimes import Arrays, Runtime
from keras_samplers.text.prompt_batch import (
    SOURCE_CONTEXT,
    SOURCE_FLOATS,
    SOURCE_IDS,
    SOURCE_MASK,
    mask_ends,
    resize,
    stack,
)


def run(
    runtime: Runtime,
    manifest: Manifest,
    call: Call,
    setting_inputs: Arrays,
    prompt_indices: np.ndarray,
    cache: CachedState | None,
) -> Iterator[Result]:
    """Yields the result of some prompts after each step, always in the same arrays.

    Args:
        runtime: The open file.
        manifest: What the file says of itself.
        call: The checked call.
        setting_inputs: The file's inputs for settings and the constraint, with a value
            for each of the call's prompts.
        prompt_indices: The prompts of this batch.
        cache: Gives the state to start from, and gets the last one.
    """
    tracker = ResultTracker(manifest, call, prompt_indices)
    if not tracker.running.any():
        yield tracker.result
        return
    # A file with a fixed batch size gets some prompts again, as filler.
    rows = np.resize(prompt_indices, manifest.batch_size or len(prompt_indices))
    inputs = {name: values[rows] for name, values in setting_inputs.items()}
    inputs |= _prompt_inputs(manifest, call, rows)
    state = cache.extend(runtime, inputs) if cache else runtime.run("prefill", **inputs)
    time_axes = {}  # A file without a manifest does not say which they are.
    in_place = set()
    if (layout := manifest.state) is not None:
        state[layout.seeds] = call.seeds[rows]
        state[layout.max_new_tokens] = call.limits.max_new_tokens[rows]
        time_axes = layout.time_axes
        in_place = {*time_axes, *layout.unchanged}
    position = int(inputs["prompt_lengths"].min().clip(1))
    is_wanted = True
    while is_wanted:
        # The KV cache is kept short, and grows in stages. A step fills one position.
        length = min(stage_length(position), manifest.max_length)
        for name, axis in time_axes.items():
            state[name] = resize(state[name], length, axis)
        stepper = runtime.stepper(state, in_place)
        state = {}  # Frees the arrays, which the runtime has copied.
        while is_wanted and (not time_axes or position <= length):
            tracker.update(stepper.step())
            position += 1
            is_wanted = bool(tracker.running.any())
            try:
                yield tracker.result
            except GeneratorExit:  # The cache keeps a stream that is closed early, too.
                is_wanted = False
        if is_wanted or cache:
            state = stepper.outputs()
    if cache:
        cache.keep(state)


def _prompt_inputs(manifest: Manifest, call: Call, rows: np.ndarray) -> Arrays:
    prompts = call.prompts.take(rows)
    seeds = call.seeds[rows]
    inputs = {
        "token_ids": resize(prompts.token_ids, manifest.max_length),
        "prompt_lengths": prompts.lengths,
        "seed": seeds[:, 0] + seeds[:, 2],  # For a file whose state is opaque.
    }
    source = prompts.model_inputs
    spec = call.model.encoder_decoder
    length = stored_spec.buffer_shape(spec)[0] if spec else manifest.max_length
    if manifest.seq2seq and SOURCE_FLOATS not in source:
        inputs[SOURCE_IDS] = resize(source[SOURCE_IDS], length)
        inputs[SOURCE_LENGTHS] = mask_ends(source[SOURCE_MASK] > 0)
    if spec is not None:
        inputs |= {
            name: np.full(len(rows), x) for name, x in spec.prompt_inputs.items()
        }
    inputs = {name: array.astype("int32") for name, array in inputs.items()}
    if SOURCE_FLOATS in source:
        inputs[SOURCE_FLOATS] = stack(source[SOURCE_FLOATS], length)
    if spec is not None and spec.context_size:
        no_context = np.zeros((len(rows), spec.context_size), "float32")
        inputs[SOURCE_CONTEXT] = source.get(SOURCE_CONTEXT, no_context)
    return inputs
