"""Fake models whose logits are looked up in tables.

A toy is a `next` function. Called as it is, it builds its tables into the program as
constants, and a program is kept for each function. `shared(toy)` loads the tables into
variables instead, so that all toys of one kind and shape run the same programs.
`tests.support.decode` does that by itself.
"""

import functools

import keras
import numpy as np
from keras import ops


def _token(prompt, index):
    return ops.cast(ops.take(prompt, ops.maximum(index, 0), axis=1), "int32")


def _constant(tables, prompt, cache, index):
    zeros = ops.zeros_like(prompt[:, :1], dtype="float32")
    return zeros + ops.convert_to_tensor(tables[0]), None, cache


def _by_last_token(tables, prompt, cache, index):
    return ops.take(tables[0], _token(prompt, index - 1), axis=0), None, cache


def _by_position(tables, prompt, cache, index):
    positions = ops.zeros_like(prompt[:, 0], dtype="int32") + index
    return ops.take(tables[0], positions, axis=0), None, cache


def _sum_of_rows(tables, last_token, token_before_last, index):
    last, before_last, position = tables
    return (
        ops.take(last, last_token, axis=0)
        + ops.take(before_last, token_before_last, axis=0)
        + ops.take(position, index, axis=0)
    )


def _without_cache(tables, prompt, cache, index):
    tokens = _token(prompt, index - 1), _token(prompt, index - 2)
    return _sum_of_rows(tables, *tokens, index), None, cache


def _with_cache(tables, prompt, cache, index):
    token = _token(prompt, index - 1)
    logits = _sum_of_rows(tables, token, cache["tokens"][0], index)
    return logits, None, {"tokens": (token,), "unused": None}


class _Toy:
    """The `next` function that applies `look_up` to `tables`: arrays or variables."""

    def __init__(self, look_up, tables):
        self.look_up = look_up
        self.tables = tables

    def __call__(self, prompt, cache, index):
        return self.look_up(self.tables, prompt, cache, index)


_TOYS = {}


def _toy(look_up, table):
    """Returns the same object for equal tables, so that its programs are reused."""
    table = np.array(table, "float32")
    key = look_up, table.shape, table.tobytes()
    return _TOYS.setdefault(key, _Toy(look_up, (table,)))


def constant(logits):
    """The same logits at every step: `[V]` for all rows, or `[B, V]`."""
    return _toy(_constant, logits)


def by_last_token(table):
    """The logits are the row of `table` for the last token."""
    return _toy(_by_last_token, table)


def by_position(table):
    """The logits are the row of `table` for the position that is predicted."""
    return _toy(_by_position, table)


def count_up(vocab_size=16):
    """Gives the last token plus one."""
    return by_last_token(20 * np.roll(np.eye(vocab_size), 1, axis=1))


class Tables:
    """`logits = last[ids[i - 1]] + before_last[ids[i - 2]] + position[i]`."""

    def __init__(self, last, before_last, position):
        self.last = np.asarray(last, "float32")
        self.before_last = np.asarray(before_last, "float32")
        self.position = np.asarray(position, "float32")

    @classmethod
    def random(cls, vocab_size, seed=0, length=48, scale=1.0):
        rng = np.random.default_rng(seed)
        sizes = (vocab_size, vocab_size, length)
        return cls(*(scale * rng.normal(size=(size, vocab_size)) for size in sizes))

    @property
    def tables(self):
        return self.last, self.before_last, self.position

    def logits(self, ids):
        """The logits of the token that follows `ids`, computed in NumPy."""
        before = ids[max(len(ids) - 2, 0)]
        return self.last[ids[-1]] + self.before_last[before] + self.position[len(ids)]

    def next(self, prompt, cache, index):
        return _without_cache(self.tables, prompt, cache, index)

    def cached_next(self, prompt, cache, index):
        """Like `next`, but the token before the last comes only from the cache."""
        return _with_cache(self.tables, prompt, cache, index)

    @staticmethod
    def cache(prompts):
        """The first cache for `cached_next`."""
        start = min(map(len, prompts))
        before = np.array([prompt[max(start - 2, 0)] for prompt in prompts], "int32")
        return {"tokens": (before,), "unused": None}


_LOOK_UPS = {Tables.next: _without_cache, Tables.cached_next: _with_cache}


@functools.cache
def _toy_with_variables(role, look_up, shapes):
    variables = tuple(
        keras.Variable(np.zeros(shape, "float32"), dtype="float32", trainable=False)
        for shape in shapes
    )
    return _Toy(look_up, variables)


def shared(next, role="target"):
    """Loads a toy into the one function that stands for all toys of its kind and shape.

    The function is this toy until the next like toy is loaded in the same `role`, so
    two toys in one call need two roles. Anything that is not a toy, such as a
    subclass's own `next`, is returned as it is.
    """
    if isinstance(next, _Toy):
        look_up, tables = next.look_up, next.tables
    elif look_up := _LOOK_UPS.get(getattr(next, "__func__", None)):
        tables = next.__self__.tables
    else:
        return next
    shapes = tuple(tuple(table.shape) for table in tables)
    toy = _toy_with_variables(role, look_up, shapes)
    for variable, table in zip(toy.tables, tables, strict=True):
        variable.assign(table)
    return toy
