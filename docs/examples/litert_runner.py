"""Streams text from an exported file. It needs no TensorFlow, Keras or keras_samplers.

keras-samplers export story.tflite --max-length 64 --text-output
pip install ai-edge-litert tokenizers
python litert_runner.py story.tflite "Once upon a time"
"""

import json
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import Model
from tokenizers import Tokenizer

path, prompt = sys.argv[1:]
content = Path(path).read_bytes()
flatbuffer = Model.GetRootAs(content)
entries = map(flatbuffer.Metadata, range(flatbuffer.MetadataLength()))
(entry,) = (x for x in entries if x.Name() == b"keras_samplers")
metadata = json.loads(flatbuffer.Buffers(entry.Buffer()).DataAsNumpy().tobytes())
tokenizer = Tokenizer.from_str(metadata["tokenizer"]["tokenizer.json"])
if hasattr(tokenizer, "compile"):  # From version 1 on.
    tokenizer = tokenizer.compile()

model = Interpreter(model_content=content, num_threads=2)
prefill = model.get_signature_runner("prefill")
step = model.get_signature_runner("step")
if metadata["seq2seq"] or "text_bytes" not in step.get_output_details():
    sys.exit("This needs a causal model's file, exported with --text-output.")
ids = tokenizer.encode(prompt).ids
if not 0 < len(ids) < metadata["max_length"]:
    sys.exit(f"The prompt must have 1 to {metadata['max_length'] - 1} tokens.")

values = metadata["settings"] | {"seed": 7, "constraint": -1}
values |= {"token_ids": ids, "prompt_lengths": len(ids)}
inputs = {  # Each is repeated to fill its shape. What follows a prompt is not read.
    name: np.resize(values[name], details["shape"]).astype(details["dtype"])
    for name, details in prefill.get_input_details().items()
}
outputs = prefill(**inputs)
print(prompt, end="")
printed = 0
while not outputs["done"]:
    outputs = step(**{name: outputs[name] for name in step.get_input_details()})
    if outputs["done"] or not metadata["revises"]:  # Beams change until the end.
        new_bytes = outputs["text_bytes"][0, 0, printed : outputs["text_lengths"][0, 0]]
        print(bytes(new_bytes.tolist()).decode(), end="", flush=True)
        printed += len(new_bytes)
print()
