"""A translator of KerasHub's layers: with its KV cache, and by whole passes.

python -m benchmarks.encoder_decoder

The model has random weights: 6 and 6 layers of width 256, and 8,000 tokens.
"""

import argparse
import functools
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from keras_hub import layers

import keras_samplers as ks
from benchmarks.timing import print_setup, print_table, take_turns

VOCAB_SIZE = 8000
SOURCE = list(range(10, 42))
NEW_TOKENS = 128
START = 1


class UncachedDecoder(layers.TransformerDecoder):
    """The same layer. A subclass might compute anything, so it gets no KV cache."""


def translator(decoder_class: type) -> keras.Model:
    keras.utils.set_random_seed(0)
    source = keras.Input((None,), dtype="int32")
    target = keras.Input((None,), dtype="int32")
    memory = layers.TokenAndPositionEmbedding(VOCAB_SIZE, 256, 256, mask_zero=True)(
        source
    )
    x = layers.TokenAndPositionEmbedding(VOCAB_SIZE, 256, 256)(target)
    for _ in range(6):
        memory = layers.TransformerEncoder(1024, 4)(memory)
    for _ in range(6):
        x = decoder_class(1024, 4)(x, memory)
    return keras.Model([source, target], keras.layers.Dense(VOCAB_SIZE)(x))


def with_generator(model: keras.Model) -> Callable[[], list[int]]:
    generator = ks.Generator(ks.EncoderDecoder(model, start_token_id=START))
    generator.compile(sampler="greedy")
    return functools.partial(generator.generate, SOURCE, max_new_tokens=NEW_TOKENS)


def by_hand(model: keras.Model) -> Callable[[], list[int]]:
    """The loop of Keras's tutorials, with the whole model under XLA in each step."""
    forward = tf.function(lambda inputs: model(inputs), jit_compile=True)

    def run() -> list[int]:
        target = np.full((1, NEW_TOKENS + 1), START, "int32")
        for i in range(NEW_TOKENS):
            logits = forward([np.array([SOURCE], "int32"), target[:, :-1]])
            target[0, i + 1] = np.argmax(logits[0, i])
        return target[0, 1:].tolist()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "keras-hub")
    model = translator(layers.TransformerDecoder)
    rivals = {
        "KV cache": with_generator(model),
        "whole passes of the decoder": with_generator(translator(UncachedDecoder)),
        "a loop by hand": by_hand(model),
    }
    assert len({tuple(run()) for run in rivals.values()}) == 1
    times = take_turns(rivals, args.rounds, turn_seconds=0)
    rows = [
        [name, f"{time / NEW_TOKENS * 1e3:.1f}", f"{time / times['KV cache']:.1f}"]
        for name, time in times.items()
    ]
    print_table([f"{NEW_TOKENS} greedy tokens", "ms a token", "Over the cache's"], rows)


if __name__ == "__main__":
    main()
