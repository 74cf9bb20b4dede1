"""Whisper as a Keras model. `families/whisper.py` loads its checkpoints into it.

`model.py` has the model, `stacks.py` its layers, and `generation_file.py` reads its
special tokens. `description.py` and `adapter.py` put it on the fast path. What needs no
Keras, such as `transcribe`, is in `speech/`.
"""
