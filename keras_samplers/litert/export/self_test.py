"""A file's `self_test`: one call of `generate`, by which an app checks its runtime."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from keras_samplers.litert.export import probes, whisper_inputs
from keras_samplers.litert.export.inputs import FileInputs
from keras_samplers.litert.runtime import reading
from keras_samplers.litert.runtime.manifest import Manifest
from keras_samplers.litert.runtime.runtimes import InterpreterRuntime, Runtime
from keras_samplers.speech.whisper_spec import WhisperSpec

# For a score. Each processor rounds the inputs of quantized weights in its own way.
_TOLERANCES = {False: 0.02, True: 0.25}  # By whether the file is quantized.
_SURE_SCORE = math.log(0.7)


def with_room(manifest: Manifest) -> bytes:
    """The manifest's JSON, followed by spaces that `add` can write over."""
    return manifest.encode() + b" " * (4096 + 12 * manifest.max_length)


def add(path: Path, inputs: FileInputs, is_quantized: bool) -> None:
    """Runs a file that has been verified, and notes the outcome in its manifest.

    The test is one token, after the probe of which the model is surest. If other
    rounding could still change that token, only its score is compared.
    """
    runtime = InterpreterRuntime(path)
    tests = []
    for attempt in range(probes.ATTEMPTS):
        tests.append(_run(runtime, inputs, attempt))
        if _score(tests[-1]) > _SURE_SCORE:
            break
    del runtime  # It maps the file.
    self_test = max(tests, key=_score)
    self_test["tolerance"] = _TOLERANCES[is_quantized]
    if is_quantized and _score(self_test) <= _SURE_SCORE:
        del self_test["outputs"]["token_ids"]
    _write_into_manifest(path, self_test)


def _write_into_manifest(path: Path, self_test: dict[str, Any]) -> None:
    from ai_edge_litert.schema_py_generated import Model  # A SavedModel needs none.

    memory = np.memmap(path, mode="r+")
    room = reading.manifest_bytes(Model.GetRootAs(memory.data))
    assert room is not None
    manifest = dataclasses.replace(Manifest.decode(room.tobytes()), self_test=self_test)
    room[:] = np.frombuffer(manifest.encode().ljust(len(room)), "uint8")
    memory.flush()


def _run(runtime: Runtime, inputs: FileInputs, attempt: int) -> dict[str, Any]:
    """A probe's inputs, and the first values of the outputs that it gives."""
    patterns = probes.patterns(inputs, attempt, new_tokens=1)
    if isinstance(spec := inputs.encoder_decoder, WhisperSpec):
        length = probes.prompt_length(inputs, new_tokens=1)
        patterns |= whisper_inputs.steady_prompt(spec, length, attempt)
    if "temperature" in patterns:  # A draw is changed by rounding more easily.
        patterns["temperature"] = np.array([0.0])
    if inputs.chooses_constraint:  # Forced tokens would be the same in any runtime.
        patterns["constraint"] = np.array([-1])
    outputs = runtime.run("generate", **probes.filled(inputs, patterns))
    length = int(outputs["lengths"][0, 0])
    return {
        "inputs": {name: values.tolist() for name, values in patterns.items()},
        "outputs": {
            "token_ids": outputs["token_ids"][0, 0, :length].tolist(),
            "lengths": [length],
            "scores": np.nan_to_num(outputs["scores"][0, :1]).tolist(),
        },
    }


def _score(test: dict[str, Any]) -> float:
    return test["outputs"]["scores"][0]
