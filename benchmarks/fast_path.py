"""Other model families, a custom Keras model, and continuous batching.

python -m benchmarks.fast_path REVISION

The families and the custom model have random weights. REVISION is a commit in which a
custom model had no KV cache.
"""

import argparse
import functools
from typing import Any

import numpy as np

from benchmarks import sides
from benchmarks.generate import CELLS
from benchmarks.revision import current_and_earlier
from benchmarks.sides import NEW_TOKENS, random_prompts
from benchmarks.timing import print_setup, print_table, take_turns

SIZE = {"vocabulary_size": 64_000, "hidden_dim": 640, "num_layers": 12}
FAMILIES = {
    "Qwen": {"num_query_heads": 10, "num_key_value_heads": 2, "intermediate_dim": 2048},
    "Gemma": {
        "num_query_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 160,
        "intermediate_dim": 4096,
    },
}
CUSTOM_MODEL_TOKENS = 256


def families(args: argparse.Namespace) -> None:
    """Times KerasHub in its faster mode for one row, and under XLA for several."""
    from keras_hub import models

    cells = [
        cell for cell in CELLS if cell.name in ("greedy B1", "top-p B8", "4 beams B8")
    ]
    rows = []
    for name, options in FAMILIES.items():
        backbone = getattr(models, f"{name}Backbone")(**SIZE, **options)
        model = getattr(models, f"{name}CausalLM")(backbone, preprocessor=None)
        ours = sides.Ours(model)
        theirs = sides.KerasHub(model)
        rows.append([f"{name}, {model.count_params() / 1e6:.0f}M"])
        for cell in cells:
            modes = [True, False] if cell.batch_size == 1 else [True]
            runs = [ours.prepare(cell), *(theirs.prepare(cell, jit) for jit in modes)]
            rivals = {
                i: functools.partial(run, NEW_TOKENS) for i, run in enumerate(runs)
            }
            our_time, *their_times = take_turns(
                rivals, args.rounds, turn_seconds=0
            ).values()
            rows[-1].append(
                f"{our_time / NEW_TOKENS * 1e3:.0f}, {min(their_times) / our_time:.2f}"
            )
    title = "Our ms per step, and KerasHub's time over ours"
    print_table([title, *(cell.name for cell in cells)], rows)


@functools.cache
def _custom_generator() -> Any:
    import keras
    from keras_hub import layers

    import keras_samplers as ks

    keras.utils.set_random_seed(0)
    embedding = layers.TokenAndPositionEmbedding(8000, 512, 256)
    blocks = [layers.TransformerDecoder(1024, 4) for _ in range(6)]
    ids = keras.Input((None,), dtype="int32")
    model = keras.Sequential([ids, embedding, *blocks, keras.layers.Dense(8000)])
    generator = ks.Generator(model)
    generator.compile(sampler="greedy")
    return generator


def _custom_model_tokens() -> list[int]:
    prompt = random_prompts(1)[0]
    return _custom_generator().generate(prompt, max_new_tokens=CUSTOM_MODEL_TOKENS)


def own_model(args: argparse.Namespace) -> None:
    with current_and_earlier(args.revision) as workers:
        tokens: dict[int, list[int]] = {}

        def run(i: int) -> None:
            tokens[i] = workers[i].submit(_custom_model_tokens).result()

        rivals = {i: functools.partial(run, i) for i in range(2)}
        current, earlier = take_turns(rivals, args.rounds, turn_seconds=0).values()
    assert tokens[0] == tokens[1]
    cells = [f"{time / CUSTOM_MODEL_TOKENS * 1e3:.1f}" for time in (current, earlier)]
    cells.append(f"{earlier / current:.1f}")
    print_table(["ms a token", args.revision, "Speed-up"], [cells])


def continuous(args: argparse.Namespace) -> None:
    """Times answers of equal and of unequal lengths, with the same total.

    The model is made to stop by itself, so that no limit reveals which answer is long.
    """
    import keras_samplers as ks

    model = ks.Generator.from_preset("hf://distilbert/distilgpt2")
    prompts = random_prompts(64)

    def run(counts: list[int]) -> None:
        samplers = [
            ks.GreedySampler(min_new_tokens=n - 1, logit_bias={0: 1e4}) for n in counts
        ]
        outputs = model.generate(
            prompts, stop_token_ids=[0], sampler=samplers, batch_size=8, verbose=0
        )
        assert [len(ids) - sides.PROMPT_TOKENS for ids in outputs] == counts

    uneven = ([8] * 7 + [128]) * 8
    even = [int(np.mean(uneven))] * 64
    rivals = {
        i: functools.partial(run, counts) for i, counts in enumerate((even, uneven))
    }
    even_time, uneven_time = take_turns(rivals, args.rounds, turn_seconds=0).values()
    cells = f"{even_time:.1f}", f"{uneven_time:.1f}", f"{uneven_time / even_time:.2f}"
    print_table(["Even answers, s", "Uneven answers, s", "Ratio"], [cells])


def main() -> None:
    parts = {part.__name__: part for part in (families, own_model, continuous)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "keras-hub")
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
