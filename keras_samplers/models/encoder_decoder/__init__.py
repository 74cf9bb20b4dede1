"""A user's own encoder-decoder: the public class, and what we work out about it.

`model.py` has the class, and `layout.py` knows which input of the wrapped model is
which. `split.py` parts the encoder from the decoder. `inspection.py` runs the model on
small inputs to learn which sources it takes, and `adapter.py` fits it to the loop.
"""
