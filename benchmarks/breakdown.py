"""Where the time of a greedy step goes, beside CTranslate2.

python -m benchmarks.breakdown
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

import keras_samplers as ks
from benchmarks import sides
from benchmarks.sides import NEW, Cell
from benchmarks.timing import print_setup, print_table, take_turns
from keras_samplers.models.transformer.families.gpt2 import gpt2
from keras_samplers.models.transformer.layers import Target, read

MODEL = "distilbert/distilgpt2"


def looped(step: Callable[[Any], Any]) -> Callable[[], Any]:
    """`NEW - 1` steps under XLA, each of which needs a number from the one before."""

    @tf.function(jit_compile=True)
    def run(x: Any) -> Any:
        for _ in tf.range(NEW - 1):
            x = tf.tanh(tf.cast(tf.reduce_max(step(x)), x.dtype))
        return x

    return lambda: run(tf.zeros(())).numpy()


def measure(
    ours: sides.Ours, peer: sides.CTranslate2, rows: int, rounds: int
) -> dict[str, float]:
    backbone, cell = ours.model.backbone, Cell("", "greedy", rows)
    described, sampler = gpt2(backbone), ks.GreedySampler()
    hidden = tf.random.normal((rows, backbone.hidden_dim))
    logits = tf.random.normal((rows, backbone.vocabulary_size))

    def layers(x: Any) -> Any:
        ids = tf.range(rows) + tf.cast(x > 0, "int32")
        decoder = read(described.decoder, Target.LIVE)

        def run(number: int, x: Any) -> Any:
            attention, feedforward, *_ = decoder.blocks[number]
            query, key, value, output = attention.branch[:4]
            x = attention(x, lambda y: output(query(y) + key(y) + value(y)))
            return feedforward(x, feedforward.branch)

        return decoder(ids, ids, run)

    parts = {
        "the layers, without attention": layers,
        "the logits' product": lambda x: read(described.head, Target.LIVE)(hidden + x),
        "the sampler": lambda x: sampler.sample(logits + x),
    }
    runs = {"ours": ours.prepare(cell), "peer": peer.prepare(cell)}
    rivals: dict[Any, Any] = {name: looped(step) for name, step in parts.items()}
    rivals |= {(x, n): functools.partial(runs[x], n) for x in runs for n in (1, NEW)}
    times = take_turns(rivals, rounds, turn=0)
    whole, theirs = (times[x, NEW] - times[x, 1] for x in runs)
    found = {name: times[name] for name in parts}
    found["the rest: attention, the cache, the loop"] = whole - sum(found.values())
    return found | {"a whole step": whole, "a whole step of CTranslate2": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print_setup("tensorflow", "ctranslate2")
    both = sides.Ours(MODEL), sides.CTranslate2(MODEL)
    columns = [measure(*both, rows, rounds) for rows in (1, 8)]
    print_table(
        ["ms, after the first token", "B1", "B8"],
        ([k, *(f"{x[k] / (NEW - 1) * 1e3:.1f}" for x in columns)] for k in columns[0]),
    )


if __name__ == "__main__":
    main()
