"""Exports `Generator`s to LiteRT, and runs the files as an app would.

An export takes many seconds, and running its file takes milliseconds. So tests share
one file for each structure, and give it their cases as inputs. Workers get whole test
files, so keep the tests that read one export in one file.
"""

import atexit
import functools
import math
import shutil
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter

import keras_samplers as ks
from keras_samplers.datatypes.result import fields_of
from tests.support import array, checkpoints, lay_out

SIGNATURES = ("generate", "prefill", "step")
SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": ["é", 7]}},
    "required": ["a"],
    "additionalProperties": False,
}
# Those of `chat_file`.
CONSTRAINTS = [ks.JsonSchema(SCHEMA), ks.Regex("[0-9]{3} the fox", fast_forward=True)]


class Export:
    """A LiteRT file, and the `Generator` that wrote it. Tests must change neither."""

    def __init__(self, generator, path):
        self.generator = generator
        self.path = path

    @functools.cached_property
    def loaded(self):
        """The file as `load_litert` opens it."""
        return ks.load_litert(self.path)

    @functools.cached_property
    def interpreter(self):
        """The signatures by name, as functions that run under `Interpreter`."""
        interpreter = Interpreter(model_path=str(self.path))
        return {name: interpreter.get_signature_runner(name) for name in SIGNATURES}

    @functools.cached_property
    def compiled_model(self):
        """The same under `CompiledModel`, which takes only the default batch."""
        model = CompiledModel.from_file(str(self.path))
        return {
            name: functools.partial(_run_compiled_model, model, name)
            for name in SIGNATURES
        }


def _run_compiled_model(model, signature, **inputs):
    input_buffers = {}
    for name, value in inputs.items():
        input_buffers[name] = model.create_input_buffer_by_name(signature, name)
        input_buffers[name].write(value)
    details = model.get_output_tensor_details(signature)
    output_buffers = {
        name: model.create_output_buffer_by_name(signature, name) for name in details
    }
    model.run_by_name(signature, input_buffers, output_buffers)
    outputs = {}
    for name, buffer in output_buffers.items():
        shape = details[name]["shape"]
        flat = buffer.read(math.prod(shape), details[name]["dtype"])
        outputs[name] = flat.reshape(shape)
    return outputs


def export(generator, folder, max_length=12, **options):
    """Writes `model.tflite` in `folder`, by default with the stop id 1."""
    path = folder / "model.tflite"
    options = {"stop_token_ids": [1], "verbose": False} | options
    generator.export(path, "litert", max_length=max_length, **options)
    return Export(generator, path)


@functools.cache
def chat_file():
    """A tiny Llama with a tokenizer, a chat template, runtime settings and constraints.

    It needs the `hub` extra. The file's `max_length` is 80.
    """
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    generator = ks.Generator.from_preset(checkpoints.write_llama(folder))
    generator.compile(sampler=ks.TopPSampler(0.8, temperature=0.7), run_eagerly=True)
    return export(
        generator,
        folder,
        max_length=80,
        stop_token_ids="auto",
        runtime_settings=True,
        constraint=CONSTRAINTS,
    )


def inputs_for(prompts, max_length, seeds):
    """The inputs that every file's `generate` and `prefill` take."""
    return {
        "token_ids": lay_out(prompts, max_length)["prompt"],
        "prompt_lengths": np.int32([len(prompt) for prompt in prompts]),
        "seed": np.int32(seeds),
    }


def setting_inputs(rows, defaults):
    """One input `[B]` for each of `defaults`, from a dict of settings for each row."""
    inputs = {}
    for name, default in defaults.items():
        dtype = "int32" if isinstance(default, int) else "float32"
        inputs[name] = np.array([row.get(name, default) for row in rows], dtype)
    return inputs


def stepwise(signatures, inputs):
    """The outputs of `prefill`, and of each `step` to the end."""
    outputs = [signatures["prefill"](**inputs)]
    while not outputs[-1]["done"]:
        latest = outputs[-1]
        state = {name: latest[name] for name in latest if name.startswith("state_")}
        outputs.append(signatures["step"](**state))
    return outputs


def assert_same(actual, expected):
    """Compares a signature's outputs, or a `Result`, with the `expected` `Result`."""
    outputs = fields_of(actual) if isinstance(actual, ks.Result) else actual
    for name, field in fields_of(expected).items():
        np.testing.assert_allclose(outputs[name], array(field), atol=2e-3, err_msg=name)


def assert_gives(signatures, inputs, expected):
    """Checks that `generate` gives `expected`, and that `prefill` and `step` do too."""
    assert_same(signatures["generate"](**inputs), expected)
    assert_same(stepwise(signatures, inputs)[-1], expected)
