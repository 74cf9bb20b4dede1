"""Small Keras models and tokenizers for `Generator`."""

import functools

import keras
import numpy as np

import keras_samplers as ks

FAMILIES = ["gpt2", "llama", "gemma", "gemma3", "gemma4", "qwen3_5", "rwkv7"]
FAMILIES += ["bart", "t5", "t5gemma"]
LETTERS = "_$abcdefghijklmn"


class Letters:
    """One token for each of `LETTERS`; `$` ends a text."""

    eos_token_id = 1

    def encode(self, text):
        return [LETTERS.index(letter) for letter in text]

    def decode(self, ids):
        return "".join(LETTERS[i] for i in ids)


def letter_tokenizer():
    """The ids of `Letters`, but for `$`, in a layer that can be saved."""
    return keras.layers.TextVectorization(
        split="character", vocabulary=list(LETTERS[2:])
    )


def table_model(table, length=None):
    """The logits of each position are `table[token]`."""
    table = np.asarray(table, "float32")
    embedding = keras.layers.Embedding(*table.shape, weights=[table])
    return keras.Sequential([keras.Input((length,), dtype="int32"), embedding])


def alphabet(length=None):
    """Gives the next of `LETTERS`, and `$` after the last."""
    table = 30 * np.eye(16, k=1)
    table[15, 1] = 30
    return table_model(table, length)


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
    made = ks.Generator(model, tokenizer)
    made.compile(sampler=sampler, **flags)
    return made


@functools.cache
def family(name):
    """A tiny KerasHub model and its input dict."""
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


@functools.cache
def pretrained(name="distilbert/distilgpt2"):
    return ks.Generator.from_preset(f"hf://{name}").model
