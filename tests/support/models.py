"""Small Keras models and tokenizers for `Generator`.

A `Generator` keeps the programs that it has compiled, and compiling is most of the
tests' time. So use `shared_generator`, and pass `sampler=` on the call. Build a new one
with `generator` only to compile, train or change it, or to count its compilations.
"""

import functools
import tempfile
from pathlib import Path

import keras
import numpy as np

import keras_samplers as ks

FAMILIES = ["gpt2", "llama", "gemma", "gemma3", "gemma4", "qwen3_5", "rwkv7"]
FAMILIES += ["bart", "t5", "t5gemma"]
LETTERS = "_$abcdefghijklmn"
WORDS = ["", "The", " cat", " sat", ".\n", "\nUser", ": hi", " there"]
# The quickest mode for a few steps. In eager code JAX compiles each op on its own.
FEW_STEPS = {} if keras.config.backend() == "jax" else {"run_eagerly": True}


class Letters:
    """One token for each of `LETTERS`; `$` ends a text."""

    eos_token_id = 1

    def encode(self, text):
        return [LETTERS.index(letter) for letter in text]

    def decode(self, ids):
        return "".join(LETTERS[i] for i in ids)


class Words:
    """One token for each of `WORDS`. It encodes only a single word."""

    def encode(self, text):
        return [WORDS.index(text)]

    def decode(self, ids):
        return "".join(WORDS[i] for i in ids)


def letter_tokenizer():
    """A layer that can be saved, with the ids of `Letters` except for `$`."""
    return keras.layers.TextVectorization(
        split="character", vocabulary=list(LETTERS[2:])
    )


def table_model(table, length=None):
    """A model whose logits at each position are `table[token]`."""
    table = np.asarray(table, "float32")
    embedding = keras.layers.Embedding(*table.shape, weights=[table])
    return keras.Sequential([keras.Input((length,), dtype="int32"), embedding])


def alphabet(length=None):
    """A model that predicts the next of `LETTERS`, and `$` after the last."""
    table = 30 * np.eye(16, k=1)
    table[15, 1] = 30
    return table_model(table, length)


def storyteller():
    """A model that predicts `WORDS` in order, over and over."""
    return table_model(30 * np.roll(np.eye(8), 1, 1))


def random_model(vocab_size=16, seed=0):
    """A random model whose logits depend on the last five tokens."""
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            keras.layers.Embedding(vocab_size, 8),
            keras.layers.Conv1D(8, 5, padding="causal", activation="tanh"),
            keras.layers.Dense(vocab_size),
        ]
    )
    rng = np.random.default_rng(seed)
    model.set_weights([0.6 * rng.normal(size=w.shape) for w in model.weights])
    return model


def generator(model, sampler="greedy", tokenizer=None, **flags):
    """A new `Generator`, which has compiled nothing yet."""
    new_generator = ks.Generator(model, tokenizer)
    new_generator.compile(sampler=sampler, **flags)
    return new_generator


def shared_generator(build, *args, tokenizer=None, **flags):
    """A greedy `Generator` that all tests share, with its programs. Do not change it.

    Args:
        build: A function that builds the model, such as `alphabet`, `random_model`,
            `text_gpt2` or `pretrained`; or one of the names in `FAMILIES`.
        *args: Hashable arguments for `build`.
        tokenizer: A class or a function that makes the tokenizer, such as `Letters`.
        **flags: For `compile`, such as those of the `mode` fixture.
    """
    return _shared_generator(build, args, tokenizer, frozenset(flags.items()))


@functools.cache
def _shared_generator(build, args, make_tokenizer, flags):
    tokenizer = None if make_tokenizer is None else make_tokenizer()
    return generator(shared_model(build, *args), "greedy", tokenizer, **dict(flags))


@functools.cache
def shared_model(build, *args):
    """The model inside `shared_generator(build, *args)`. Do not change it."""
    return family(build)[0] if isinstance(build, str) else build(*args)


@functools.cache
def family(name):
    """A tiny KerasHub model and its input dict, which all tests share."""
    from tests.support import tiny_models

    return tiny_models.FAMILIES[name]()


def text_gpt2(seed=0):
    """A tiny random GPT-2 with a real byte-level tokenizer, and its preprocessor."""
    from keras_hub import models
    from tokenizers.pre_tokenizers import ByteLevel

    merges = ["Ġ t", "h e", "Ġt he", "a n", "Ġ a", "e r"]
    tokens = sorted(ByteLevel.alphabet())
    tokens += [*(merge.replace(" ", "") for merge in merges), "<|endoftext|>"]
    tokenizer = models.GPT2Tokenizer({t: i for i, t in enumerate(tokens)}, merges)
    backbone = models.GPT2Backbone(len(tokens), 1, 2, 16, 32, max_sequence_length=96)
    rng = np.random.default_rng(seed)
    for weight in backbone.trainable_weights:
        if len(weight.shape) > 1:
            weight.assign(0.3 * rng.normal(size=weight.shape))
    preprocessor = models.GPT2CausalLMPreprocessor(tokenizer, sequence_length=24)
    return models.GPT2CausalLM(backbone, preprocessor)


def llama_checkpoint(tokenizer_kind):
    """A tiny random Llama from a checkpoint, with a tokenizer and a chat template."""
    from tests.support.checkpoints import write_llama

    with tempfile.TemporaryDirectory() as folder:
        return ks.Generator.from_preset(write_llama(Path(folder), tokenizer_kind)).model


def pretrained(name="distilbert/distilgpt2"):
    """A real checkpoint's KerasHub model, which all tests share."""
    return _pretrained(name)


@functools.cache
def _pretrained(name):
    return ks.Generator.from_preset(f"hf://{name}").model
