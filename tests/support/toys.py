"""Fake models whose logits are looked up in tables."""

import numpy as np
from keras import ops


def _token(prompt, index):
    return ops.cast(ops.take(prompt, ops.maximum(index, 0), axis=1), "int32")


def constant(logits):
    """The same logits at every step: `[V]` for all rows, or `[B, V]`."""
    logits = np.asarray(logits, "float32")

    def next(prompt, cache, index):
        zeros = ops.zeros_like(prompt[:, :1], dtype="float32")
        return zeros + ops.convert_to_tensor(logits), None, cache

    return next


def by_last_token(table):
    table = np.asarray(table, "float32")

    def next(prompt, cache, index):
        return ops.take(table, _token(prompt, index - 1), axis=0), None, cache

    return next


def by_position(table):
    table = np.asarray(table, "float32")

    def next(prompt, cache, index):
        places = ops.zeros_like(prompt[:, 0], dtype="int32") + index
        return ops.take(table, places, axis=0), None, cache

    return next


def count_up(vocab_size=16):
    """Gives the last token plus one."""
    return by_last_token(20 * np.roll(np.eye(vocab_size), 1, axis=1))


class Tables:
    """`logits = last[ids[i - 1]] + before_last[ids[i - 2]] + position[i]`."""

    def __init__(self, last, before_last, position):
        self.last, self.before_last, self.position = (
            np.asarray(x, "float32") for x in (last, before_last, position)
        )

    @classmethod
    def random(cls, vocab_size, seed=0, length=48, scale=1.0):
        rng = np.random.default_rng(seed)
        sizes = (vocab_size, vocab_size, length)
        return cls(*(scale * rng.normal(size=(size, vocab_size)) for size in sizes))

    def logits(self, ids):
        """In NumPy, for the token that follows `ids`."""
        before = ids[max(len(ids) - 2, 0)]
        return self.last[ids[-1]] + self.before_last[before] + self.position[len(ids)]

    def next(self, prompt, cache, index):
        logits = (
            ops.take(self.last, _token(prompt, index - 1), axis=0)
            + ops.take(self.before_last, _token(prompt, index - 2), axis=0)
            + ops.take(self.position, index, axis=0)
        )
        return logits, None, cache

    def cached_next(self, prompt, cache, index):
        """The same, but the token before the last comes only from the cache."""
        token = _token(prompt, index - 1)
        logits = (
            ops.take(self.last, token, axis=0)
            + ops.take(self.before_last, cache["tokens"][0], axis=0)
            + ops.take(self.position, index, axis=0)
        )
        return logits, None, {"tokens": (token,), "unused": None}

    @staticmethod
    def cache(prompts):
        start = min(map(len, prompts))
        before = np.array([prompt[max(start - 2, 0)] for prompt in prompts], "int32")
        return {"tokens": (before,), "unused": None}
