"""The fast path: runs a model's weights with our own layers, attention and KV cache.

A model is described once, as a `Transformer`. That is a tree of named tuples whose
leaves are the model's variables and settings. `layers.read_variables` replaces the
variables with tensors, and each node of the tree can then be called like a layer.

The comments on shapes use these letters:

- N: the tokens of one forward pass. All rows and positions are flattened to this axis.
- R: the rows of the search. A prompt has several under beam search.
- B: the rows of the KV cache. The beams of a prompt share one.
- L: the length of the KV cache.
- D: the size of an attention head.
"""
