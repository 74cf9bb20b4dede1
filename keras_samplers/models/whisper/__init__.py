"""Whisper as a Keras model. `families/whisper.py` knows its checkpoints.

`model.py` has the model, `log_mel.py` its first layer, and `adapter.py` puts it on the
fast path. What needs no Keras, such as `transcribe`, is in `speech/`.
"""
