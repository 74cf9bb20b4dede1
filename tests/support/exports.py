"""Exports a `Generator`, and runs the file in both of LiteRT's Python runtimes."""

import functools
import math

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter

from keras_samplers.decoding.result import fields_of
from tests.support import array, lay_out

SIGNATURES = ("generate", "prefill", "step")


def interpreted(path):
    file = Interpreter(model_path=str(path))
    return {name: file.get_signature_runner(name) for name in SIGNATURES}


def compiled(path):
    """As an app would: with the runtime's own buffers, for the default batch."""
    model = CompiledModel.from_file(str(path))

    def run(name, **inputs):
        given = {x: model.create_input_buffer_by_name(name, x) for x in inputs}
        for key, buffer in given.items():
            buffer.write(inputs[key])
        details = model.get_output_tensor_details(name)
        taken = {x: model.create_output_buffer_by_name(name, x) for x in details}
        model.run_by_name(name, given, taken)
        return {
            key: taken[key].read(math.prod(x["shape"]), x["dtype"]).reshape(x["shape"])
            for key, x in details.items()
        }

    return {name: functools.partial(run, name) for name in SIGNATURES}


def inputs_for(prompts, length, seeds):
    ids = lay_out(prompts, length)["prompt"]
    return {
        "token_ids": ids,
        "prompt_lengths": np.int32([len(p) for p in prompts]),
        "seed": np.int32(seeds),
    }


def exported(made, folder, length=12, **options):
    made.export(
        folder / "model.tflite",
        "litert",
        max_length=length,
        **{"stop_token_ids": [1], "verbose": False} | options,
    )
    return interpreted(folder / "model.tflite")


def assert_same(found, result):
    for name, x in fields_of(result).items():
        np.testing.assert_allclose(found[name], array(x), atol=2e-3, err_msg=name)


def stepwise(file, inputs):
    """Every output of `prefill` and `step`, to the end."""
    outputs = [file["prefill"](**inputs)]
    while not outputs[-1]["done"]:
        state = {k: x for k, x in outputs[-1].items() if k.startswith("state_")}
        outputs.append(file["step"](**state))
    return outputs
