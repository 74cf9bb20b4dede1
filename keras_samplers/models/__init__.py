"""What the library knows about models: how to load them, and how to run them.

- `adapters/` presents each kind of model to the decoding engine in one form.
- `families/` has one file for each model family, such as Llama or T5.
- `transformer/` is the fast path, which runs a model's weights with our own KV cache.
- `keras_hub/` has everything that depends on how KerasHub works inside.
- `checkpoints/` loads pretrained models.
"""
