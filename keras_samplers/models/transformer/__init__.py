"""The fast path: a model's own weights around our layers, attention and KV cache.

A model is described once, as a tree of named tuples whose leaves are its variables and
settings. `layers.read` turns the variables into tensors, and each node can then be
called. Tokens lie along one axis: N of them, for all rows and positions of a pass.
"""
