"""The fast path: KerasHub's layers around our own attention and KV cache."""
