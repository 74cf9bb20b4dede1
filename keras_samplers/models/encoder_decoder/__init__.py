"""A user's own encoder-decoder: the public class, and what we work out about it.

`model.py` has the class, and `layout.py` knows which input of the wrapped model is
which. `split.py` parts the encoder from the decoder. `first_trial.py` finds a small
batch that the model can read, and `inspection.py` varies it to learn which sources the
model takes. `adapter.py` fits the model to the loop.
"""
