"""Other families, a model of one's own, and continuous batching.

python -m benchmarks.fast_path REVISION

The families and one's own model have random weights. REVISION is one in which such a
model of one's own had no KV cache.
"""

import argparse
import functools
from typing import Any

import numpy as np

from benchmarks import sides
from benchmarks.generate import CELLS
from benchmarks.revision import now_and_then
from benchmarks.sides import NEW, Cell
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
OWN_TOKENS = 256


def families(args: argparse.Namespace) -> None:
    """KerasHub is in its faster mode, which for several rows is taken to be XLA."""
    from keras_hub import models

    cells = [x for x in CELLS if x.name in ("greedy B1", "top-p B8", "4 beams B8")]
    rows = []
    for name, options in FAMILIES.items():
        backbone = getattr(models, f"{name}Backbone")(**SIZE, **options)
        model = getattr(models, f"{name}CausalLM")(backbone, preprocessor=None)
        ours, theirs = sides.Ours(model), sides.KerasHub(model)
        rows.append([f"{name}, {model.count_params() / 1e6:.0f}M"])
        for cell in cells:
            modes = [True, False] if cell.batch == 1 else [True]
            runs = [ours.prepare(cell), *(theirs.prepare(cell, x) for x in modes)]
            rivals = {i: functools.partial(run, NEW) for i, run in enumerate(runs)}
            own, *others = take_turns(rivals, args.rounds, turn=0).values()
            rows[-1].append(f"{own / NEW * 1e3:.0f}, {min(others) / own:.2f}")
    title = "ms per step, and KerasHub's time over it"
    print_table([title, *(cell.name for cell in cells)], rows)


@functools.cache
def _own_generator() -> Any:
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


def _own_tokens() -> list[int]:
    prompt = Cell("", "", 1).prompts[0]
    return _own_generator().generate(prompt, max_new_tokens=OWN_TOKENS)


def own_model(args: argparse.Namespace) -> None:
    with now_and_then(args.revision) as pools:
        found: dict[int, Any] = {}

        def run(i: int) -> None:
            found[i] = pools[i].submit(_own_tokens).result()

        rivals = {i: functools.partial(run, i) for i in range(2)}
        now, then = take_turns(rivals, args.rounds, turn=0).values()
    assert found[0] == found[1]
    cells = *(f"{x / OWN_TOKENS * 1e3:.1f}" for x in (now, then)), f"{then / now:.1f}"
    print_table(["ms a token", args.revision, "Speed-up"], [cells])


def continuous(args: argparse.Namespace) -> None:
    """The model is made to stop by itself, so no limit tells which answer is long."""
    import keras_samplers as ks

    model = ks.Generator.from_preset("hf://distilbert/distilgpt2")
    prompts = Cell("", "", 64).prompts

    def run(counts: list[int]) -> None:
        samplers = [
            ks.GreedySampler(min_new_tokens=n - 1, logit_bias={0: 1e4}) for n in counts
        ]
        found = model.generate(
            prompts, stop_token_ids=[0], sampler=samplers, batch_size=8, verbose=0
        )
        assert [len(ids) - sides.PROMPT for ids in found] == counts

    uneven = ([8] * 7 + [128]) * 8
    even = [int(np.mean(uneven))] * 64
    rivals = {i: functools.partial(run, x) for i, x in enumerate((even, uneven))}
    first, second = take_turns(rivals, args.rounds, turn=0).values()
    cells = f"{first:.1f}", f"{second:.1f}", f"{second / first:.2f}"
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
