"""Translation beside Transformers and CTranslate2, and the effect of a prompt cache.

python -m benchmarks.checkpoints
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table, seconds, take_turns

T5, CHAT = "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW, WORDS = 32, TEXT.split()
SOURCES = [
    f"translate English to German: {' '.join(WORDS[4 * i :][:20])}" for i in range(8)
]
Translate = Callable[[list[str]], list[str]]
_worker: dict[str, Translate] = {}


def ours() -> Translate:
    import keras_samplers as ks

    model = ks.Generator.from_preset(f"hf://{T5}")
    model.compile(sampler=ks.BeamSampler(4, min_new_tokens=NEW))
    return functools.partial(model.generate, max_new_tokens=NEW)


def transformers() -> Translate:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model, tokenizer = (
        x.from_pretrained(T5) for x in (AutoModelForSeq2SeqLM, AutoTokenizer)
    )

    def translate(texts: list[str]) -> list[str]:
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        ids = model.generate(
            **inputs, num_beams=4, min_new_tokens=NEW, max_new_tokens=NEW
        )
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    return translate


def ctranslate2() -> Translate:
    import ctranslate2
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(T5)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(T5).convert(folder, force=True)
        model = ctranslate2.Translator(
            folder, compute_type="float32", intra_threads=os.cpu_count()
        )

    def translate(texts: list[str]) -> list[str]:
        tokens = [
            tokenizer.convert_ids_to_tokens(x) for x in tokenizer(texts).input_ids
        ]
        found = model.translate_batch(
            tokens, beam_size=4, min_decoding_length=NEW, max_decoding_length=NEW
        )
        return [tokenizer.convert_tokens_to_string(x.hypotheses[0]) for x in found]

    return translate


SIDES = {
    "keras_samplers": ours,
    "Transformers": transformers,
    "CTranslate2": ctranslate2,
}


def _translate(side: str, rows: int) -> list[str]:
    if side not in _worker:
        _worker[side] = SIDES[side]()
    return _worker[side](SOURCES[:rows])


def translation(rounds: int) -> None:
    """Each library has a process of its own."""
    spawn = multiprocessing.get_context("spawn")
    pools = {side: ProcessPoolExecutor(1, spawn) for side in SIDES}

    def run(side: str, rows: int) -> list[str]:
        return pools[side].submit(_translate, side, rows).result()

    assert run("keras_samplers", 8) == run("Transformers", 8)
    columns = [
        take_turns({x: functools.partial(run, x, rows) for x in SIDES}, rounds, turn=0)
        for rows in (1, 8)
    ]
    print_table(
        ["ms per step, and over ours", "4 beams B1", "4 beams B8"],
        (
            [
                x,
                *(
                    f"{t[x] / NEW * 1e3:.0f}, {t[x] / t['keras_samplers']:.2f}"
                    for t in columns
                ),
            ]
            for x in SIDES
        ),
    )
    for pool in pools.values():
        pool.shutdown()


def prompt_cache(rounds: int) -> None:
    import keras_samplers as ks

    model, messages = ks.Generator.from_preset(f"hf://{CHAT}"), []
    model.compile(sampler="greedy")
    while not messages or len(model.tokenize(messages)) < 1000:
        role = ("user", "assistant")[len(messages) % 2]
        messages += [{"role": role, "content": " ".join(WORDS[len(messages) :][:30])}]
    messages += messages[: 1 - len(messages) % 2]  # So that the user has the last word.
    question = {"role": "user", "content": "What was that about?"}
    shared = model.tokenize(" ".join([TEXT] * 9))[:500]
    batch = [shared + model.tokenize(f" Part {i}:") for i in range(8)]

    def next_turn(cache: Any) -> tuple[float, Any]:
        reply = model.generate(messages, max_new_tokens=8, cache=cache)
        turn = [*messages, {"role": "assistant", "content": reply}, question]
        pieces: list[str] = []
        stream = functools.partial(model.stream, turn, cache=cache)
        waited = seconds(lambda: pieces.append(next(stream())))
        return waited, model.generate(turn, max_new_tokens=8, cache=cache)

    def eight_prompts(cache: Any) -> tuple[float, Any]:
        found: list[Any] = []
        generate = functools.partial(
            model.generate, batch, max_new_tokens=1, cache=cache
        )
        return seconds(lambda: found.append(generate())), found

    rows = []
    for name, work in {
        "a conversation of over 1,000 tokens, next turn": next_turn,
        "8 prompts that share 500 tokens, an empty cache": eight_prompts,
    }.items():
        turns = [(work(None), work(ks.PromptCache())) for _ in range(rounds + 1)][1:]
        assert all(cold[1] == warm[1] for cold, warm in turns)
        cold, warm = (
            statistics.median(x[0] for x in own) for own in zip(*turns, strict=True)
        )
        rows.append([name, f"{cold:.2f}", f"{warm:.2f}", f"{cold / warm:.1f}"])
    print_table(["Seconds to the first token", "Without", "With", "Speed-up"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=("translation", "prompt_cache"))
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "keras-hub", "transformers", "ctranslate2")
    for part in (translation, prompt_cache):
        if args.only in (None, part.__name__):
            part(args.rounds)


if __name__ == "__main__":
    main()
