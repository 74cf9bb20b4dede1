"""Toy models, and the independent answers that the tests compare with."""

import json
from pathlib import Path

import numpy as np
from keras import ops

from tests.support import toys

PAD, E, A, B, C = range(5)


def array(x):
    return np.asarray(ops.convert_to_numpy(x))


def reference(name):
    """Loads results computed with Transformers. Each file names its source."""
    return json.loads((Path(__file__).parent / f"{name}.json").read_text())


def log(probabilities):
    """The float32 logarithm, with -inf for 0."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probabilities, "float64")).astype("float32")


def row(e=0.0, a=0.0, b=0.0, c=0.0):
    """Logits over the ids PAD, E, A, B and C, from their probabilities."""
    return log([0.0, e, a, b, c])


def lay_out(prompts, length):
    """The arguments of a sampler's call for right-padded `prompts`."""
    ids = np.zeros((len(prompts), length), "int32")
    for buffer, prompt in zip(ids, prompts, strict=True):
        buffer[: len(prompt)] = prompt
    lengths = np.array([len(prompt) for prompt in prompts])
    mask = np.arange(length) < lengths[:, None]
    return {"prompt": ids, "mask": mask, "index": int(lengths.min())}


def new_tokens(result, prompts):
    """For each prompt, the generated part of each of its sequences."""
    ids, lengths = array(result.token_ids), array(result.lengths)
    return [
        [ids[b, n, len(prompt) : end].tolist() for n, end in enumerate(lengths[b])]
        for b, prompt in enumerate(prompts)
    ]


def decode(sampler, next, prompts, steps, *, length=None, **kwargs):
    """Generates `steps` tokens for each prompt. Returns the new tokens and the result.

    Toys of one shape share their programs. So do calls with the same buffer `length`,
    which by default is just long enough.
    """
    call = lay_out(prompts, length or max(map(len, prompts)) + int(np.max(steps)))
    if "draft_next" in kwargs:
        kwargs["draft_next"] = toys.shared(kwargs["draft_next"], "draft")
    result = sampler.decode(toys.shared(next), **call, max_new_tokens=steps, **kwargs)
    return new_tokens(result, prompts), result
