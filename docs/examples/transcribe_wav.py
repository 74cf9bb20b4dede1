"""Transcribes up to 30 s of 16-bit mono speech at 16 kHz, with LiteRT and NumPy alone.

keras-samplers export whisper.tflite --model hf://openai/whisper-tiny \\
    --max-length 448 --quantize int8 --text-output
python transcribe_wav.py whisper.tflite talk.wav
"""

import sys
import wave

import numpy as np
from ai_edge_litert.interpreter import Interpreter

generate = Interpreter(sys.argv[1], num_threads=2).get_signature_runner("generate")
details = generate.get_input_details()
inputs = {name: np.zeros(x["shape"], x["dtype"]) for name, x in details.items()}
with wave.open(sys.argv[2]) as file:
    samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
    if file.getparams()[:3] != (1, 2, 16_000) or len(samples) > 480_000:
        sys.exit("The recording must be up to 30 s of 16-bit mono at 16 kHz.")
inputs["encoder_inputs"][0, : len(samples)] = samples
inputs["token_ids"][0, 0] = 50258  # The start token. It is 50257 in a ".en" model.
inputs["prompt_lengths"][0] = 1
outputs = generate(**inputs)
text = outputs["text_bytes"][0, 0, : outputs["text_lengths"][0, 0]]
print(bytes(text.tolist()).decode().strip())
