"""Streams text from an exported GPT-2. Needs no TensorFlow, Keras or keras_samplers.

pip install ai-edge-litert tokenizers
python litert_runner.py story.tflite "Once upon a time"
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from tokenizers import Tokenizer

path, prompt = sys.argv[1:]
tokenizer = Tokenizer.from_pretrained("distilbert/distilgpt2")
if hasattr(tokenizer, "compile"):  # From version 1 on.
    tokenizer = tokenizer.compile()
model = Interpreter(model_path=path, num_threads=2)
prefill = model.get_signature_runner("prefill")
step = model.get_signature_runner("step")

ids = tokenizer.encode(prompt).ids
token_ids = np.zeros(prefill.get_input_details()["token_ids"]["shape"], "int32")
token_ids[0, : len(ids)] = ids
outputs = prefill(
    token_ids=token_ids, prompt_lengths=np.int32([len(ids)]), seed=np.int32([7])
)
printed = ""
while not outputs["done"]:
    outputs = step(**{name: outputs[name] for name in step.get_input_details()})
    length = outputs["lengths"][0, 0]
    text = tokenizer.decode(outputs["token_ids"][0, 0, :length].tolist())
    text = text.rstrip("\ufffd")  # Holds back a character whose bytes are incomplete.
    print(text[len(printed) :], end="", flush=True)
    printed = text
print()
