"""Where the time of a greedy step goes, beside CTranslate2.

python -m benchmarks.breakdown
"""

import argparse
import functools
from collections.abc import Callable

import tensorflow as tf

import keras_samplers as ks
from benchmarks import sides
from benchmarks.sides import NEW_TOKENS, Cell
from benchmarks.timing import print_setup, print_table, take_turns
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.families.gpt2 import GPT2
from keras_samplers.models.transformer.layers import Deployment, read_variables

MODEL = "distilbert/distilgpt2"


def looped(step: Callable[[Tensor], Tensor]) -> Callable[[], object]:
    """Runs `step` under XLA once for each token after the first.

    Each run takes a scalar from the one before, so that XLA cannot skip any.
    """

    @tf.function(jit_compile=True)
    def run(carry: Tensor) -> Tensor:
        for _ in tf.range(NEW_TOKENS - 1):
            carry = tf.tanh(tf.cast(tf.reduce_max(step(carry)), carry.dtype))
        return carry

    return lambda: run(tf.zeros(())).numpy()


def measure(
    ours: sides.Ours, peer: sides.CTranslate2, rows: int, rounds: int
) -> dict[str, float]:
    """The seconds that each part takes, for all tokens after the first."""
    backbone = ours.model.backbone
    cell = Cell("", "greedy", rows)
    transformer = GPT2().describe(backbone)
    sampler = ks.GreedySampler()
    hidden = tf.random.normal((rows, backbone.hidden_dim))
    logits = tf.random.normal((rows, backbone.vocabulary_size))

    def layers(carry: Tensor) -> Tensor:
        ids = tf.range(rows) + tf.cast(carry > 0, "int32")
        decoder = read_variables(transformer.decoder, Deployment.LIVE)

        def run_block(index: int, x: Tensor) -> Tensor:
            attention, feedforward, *_ = decoder.blocks[index]
            query, key, value, output = attention.branch[:4]
            x = attention(x, lambda y: output(query(y) + key(y) + value(y)))
            return feedforward(x, feedforward.branch)

        return decoder(ids, ids, run_block)

    def head(carry: Tensor) -> Tensor:
        return read_variables(transformer.head, Deployment.LIVE)(hidden + carry)

    parts = {
        "the layers, without attention": layers,
        "the logits' product": head,
        "the sampler": lambda carry: sampler.sample(logits + carry),
    }
    runs = {"ours": ours.prepare(cell), "peer": peer.prepare(cell)}
    rivals: dict[object, Callable[[], object]] = {
        name: looped(step) for name, step in parts.items()
    }
    for side, run in runs.items():
        for count in (1, NEW_TOKENS):
            rivals[side, count] = functools.partial(run, count)
    times = take_turns(rivals, rounds, turn_seconds=0)
    whole, theirs = (times[side, NEW_TOKENS] - times[side, 1] for side in runs)
    by_part = {name: times[name] for name in parts}
    by_part["the rest: attention, the cache, the loop"] = whole - sum(by_part.values())
    return by_part | {"a whole step": whole, "a whole step of CTranslate2": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print_setup("tensorflow", "ctranslate2")
    ours = sides.Ours(MODEL)
    peer = sides.CTranslate2(MODEL)
    columns = [measure(ours, peer, rows, rounds) for rows in (1, 8)]
    table = []
    for part in columns[0]:
        per_step = (column[part] / (NEW_TOKENS - 1) for column in columns)
        table.append([part, *(f"{time * 1e3:.1f}" for time in per_step)])
    print_table(["ms, after the first token", "B1", "B8"], table)


if __name__ == "__main__":
    main()
