"""Exports `Generator`s to LiteRT, and runs the files as an app would.

An export takes many seconds, and running its file takes milliseconds. So tests share
one file for each structure, and give it their cases as inputs. Workers get whole test
files, so keep the tests that read one export in one file.
"""

import atexit
import functools
import json
import math
import shutil
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter

import keras_samplers as ks
from keras_samplers.datatypes.result import fields_of
from tests.support import array, checkpoints, lay_out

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
        names = interpreter.get_signature_list()
        return {name: interpreter.get_signature_runner(name) for name in names}

    @functools.cached_property
    def compiled_model(self):
        """The same under `CompiledModel`, which takes only the default batch."""
        model = CompiledModel.from_file(str(self.path))
        return {
            name: functools.partial(_run_compiled_model, model, name)
            for name in model.get_signature_list()
        }

    @functools.cached_property
    def metadata(self):
        """The entries by name, as an app reads them."""
        model = schema.ModelT.InitFromPackedBuf(self.path.read_bytes())
        entries = {
            entry.name.decode(): bytes(model.buffers[entry.buffer].data)
            for entry in model.metadata
        }
        return entries | {"keras_samplers": json.loads(entries["keras_samplers"])}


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
    """A tiny Llama with a chat template, runtime settings, constraints, text and cache.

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
        text_output=True,
        prompt_cache=True,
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


def state_in(outputs):
    return {name: outputs[name] for name in outputs if name.startswith("state_")}


def stepwise(signatures, inputs, state=None):
    """The outputs of `prefill`, or of `extend` from a `state`, and of each `step`."""
    first = signatures["extend" if state else "prefill"](**inputs, **state or {})
    outputs = [first]
    while not outputs[-1]["done"]:
        outputs.append(signatures["step"](**state_in(outputs[-1])))
    return outputs


def texts_in(outputs):
    """The text of each sequence, in one list. Half a character raises an error."""
    lengths = np.ravel(outputs["text_lengths"])
    rows = np.reshape(outputs["text_bytes"], (len(lengths), -1))
    return [bytes(x[:n].tolist()).decode() for x, n in zip(rows, lengths, strict=True)]


def assert_gives_texts(signatures, inputs, expected, streams=True):
    """Checks the texts of each signature. If it `streams`, no step takes any back."""
    assert texts_in(signatures["generate"](**inputs)) == expected
    steps = stepwise(signatures, inputs)
    if "extend" in signatures:
        steps += stepwise(signatures, inputs, state_in(steps[-1]))
    for outputs in steps:
        texts = texts_in(outputs)
        if outputs["done"]:
            assert texts == expected
        elif streams:
            assert all(map(str.startswith, expected, texts))


def passes_self_test(file, signatures):
    """Runs the test in the file's metadata, as the manual says."""
    test = file.metadata["keras_samplers"]["self_test"]
    unused = Export(None, file.path).interpreter  # A call would change its shapes.
    inputs = {
        name: np.resize(test["inputs"][name], x["shape"]).astype(x["dtype"])
        for name, x in unused["generate"].get_input_details().items()
    }
    outputs = signatures["generate"](**inputs)
    return all(
        np.allclose(outputs[name].ravel()[: len(x)], x, rtol=0, atol=test["tolerance"])
        for name, x in test["outputs"].items()
    )


def assert_same(actual, expected):
    """Compares a signature's outputs, or a `Result`, with the `expected` `Result`."""
    outputs = fields_of(actual) if isinstance(actual, ks.Result) else actual
    for name, field in fields_of(expected).items():
        np.testing.assert_allclose(outputs[name], array(field), atol=2e-3, err_msg=name)


def assert_gives(signatures, inputs, expected):
    """Checks that `generate` gives `expected`, and that `prefill` and `step` do too."""
    assert_same(signatures["generate"](**inputs), expected)
    assert_same(stepwise(signatures, inputs)[-1], expected)
