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
values = {"token_ids": 50258, "prompt_lengths": 1}  # 50257 starts a ".en" model.
# Any runtime settings are switched off, the others by 0.
values |= {"max_new_tokens": 448, "repetition_penalty": 1, "top_p": 1}
specs = generate.get_input_details().items()
inputs = {key: np.full(x["shape"], values.get(key, 0), x["dtype"]) for key, x in specs}
with wave.open(sys.argv[2]) as file:
    samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
    if file.getparams()[:3] != (1, 2, 16_000) or len(samples) > 480_000:
        sys.exit("The recording must be up to 30 s of 16-bit mono at 16 kHz.")
inputs["encoder_inputs"][0, : len(samples)] = samples
outputs = generate(**inputs)
assert outputs["finish_reasons"][0, 0] != 3, "The file has refused its inputs."
text = outputs["text_bytes"][0, 0, : outputs["text_lengths"][0, 0]]
print(bytes(text.tolist()).decode().strip())
