"""Real tasks: translation, the first token, a prompt cache, and a JSON record.

python -m benchmarks.checkpoints [--only PART ...]
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from benchmarks import sides
from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table, seconds, take_turns

T5 = "google-t5/t5-small"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 32
WORDS = TEXT.split()
SOURCES = [
    f"translate English to German: {' '.join(WORDS[4 * i :][:20])}" for i in range(8)
]
FIELDS = {
    "customer_full_name": {"type": "string", "maxLength": 20},
    "customer_age_in_years": {"type": "integer", "minimum": 0, "maximum": 120},
    "has_active_subscription": {"type": "boolean"},
    "preferred_contact_method": {"enum": ["email", "telephone", "letter"]},
}
RECORD = {
    "type": "object",
    "properties": FIELDS,
    "required": list(FIELDS),
    "additionalProperties": False,
}
CUSTOMERS = [
    "a subscriber of 36 who likes email",
    "a retired teacher who has cancelled, and answers only letters",
    "a student who subscribes, and prefers the telephone",
]
Translate = Callable[[list[str]], list[str]]
_translators: dict[str, Translate] = {}  # In a worker: its side, once it is loaded.


def ours() -> Translate:
    import keras_samplers as ks

    model = ks.Generator.from_preset(f"hf://{T5}")
    model.compile(sampler=ks.BeamSampler(4, min_new_tokens=NEW_TOKENS))
    return functools.partial(model.generate, max_new_tokens=NEW_TOKENS)


def transformers() -> Translate:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model = AutoModelForSeq2SeqLM.from_pretrained(T5)
    tokenizer = AutoTokenizer.from_pretrained(T5)

    def translate(texts: list[str]) -> list[str]:
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        ids = model.generate(
            **inputs, num_beams=4, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS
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
            tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts).input_ids
        ]
        results = model.translate_batch(
            tokens,
            beam_size=4,
            min_decoding_length=NEW_TOKENS,
            max_decoding_length=NEW_TOKENS,
        )
        best = (result.hypotheses[0] for result in results)
        return list(map(tokenizer.convert_tokens_to_string, best))

    return translate


SIDES = {
    "keras_samplers": ours,
    "Transformers": transformers,
    "CTranslate2": ctranslate2,
}


def _translate(side: str, rows: int) -> list[str]:
    if side not in _translators:
        _translators[side] = SIDES[side]()
    return _translators[side](SOURCES[:rows])


def translation(rounds: int) -> None:
    """Times T5 with four beams. Each library has a process of its own."""
    spawn = multiprocessing.get_context("spawn")
    pools = {side: ProcessPoolExecutor(1, spawn) for side in SIDES}

    def run(side: str, rows: int) -> list[str]:
        return pools[side].submit(_translate, side, rows).result()

    assert run("keras_samplers", 8) == run("Transformers", 8)
    table = {side: [side] for side in SIDES}
    for rows in (1, 8):
        rivals = {side: functools.partial(run, side, rows) for side in SIDES}
        times = take_turns(rivals, rounds, turn_seconds=0)
        for side, time in times.items():
            over_ours = time / times["keras_samplers"]
            table[side].append(f"{time / NEW_TOKENS * 1e3:.0f}, {over_ours:.2f}")
    title = "ms per step, and time over ours"
    print_table([title, "4 beams B1", "4 beams B8"], table.values())
    for pool in pools.values():
        pool.shutdown()


def first_token(rounds: int) -> None:
    """Times SmolLM2's first token after prompts of several lengths."""
    import torch

    import keras_samplers as ks

    model = ks.Generator.from_preset(f"hf://{CHAT}", dtype="float32")
    model.compile(sampler="greedy")
    peer = sides.Transformers(CHAT).model
    ids = model.tokenize(" ".join([TEXT] * 9))
    rows = []
    for length in (16, 100, 512):
        prompts = [ids[:length]]
        rivals = {
            "ours": functools.partial(model.generate, prompts, max_new_tokens=1),
            "peer": functools.partial(
                peer.generate, torch.tensor(prompts), max_new_tokens=1, do_sample=False
            ),
        }
        ours, theirs = take_turns(rivals, 3 * rounds, turn_seconds=0).values()
        times = (f"{time * 1e3:.0f}" for time in (ours, theirs))
        rows.append([length, *times, f"{theirs / ours:.2f}"])
    print_table(["Prompt tokens", "Ours, ms", "Transformers, ms", "Ratio"], rows)


def fast_forward(rounds: int) -> None:
    """Times greedy records with four long keys, with and without `fast_forward`."""
    import keras_samplers as ks

    model = ks.Generator.from_preset(f"hf://{CHAT}")

    def write(request: str, sampler: object, fast_forward: bool) -> list[ks.Answer]:
        chats = [[{"role": "user", "content": f"{request} {x}."}] for x in CUSTOMERS]
        constraint = ks.JsonSchema(RECORD, fast_forward=fast_forward)
        options = {"sampler": sampler, "constraint": constraint, "details": True}
        return [model.generate(chat, max_new_tokens=128, **options) for chat in chats]

    ways = {
        "without": ("greedy", False),
        "`fast_forward`": ("greedy", True),
        "and prompt lookup": ("prompt_lookup", True),
    }
    requests = "Write a JSON record of", "Describe"
    table = {name: [name] for name in ways}
    for request in requests:
        rivals = {
            name: functools.partial(write, request, *way) for name, way in ways.items()
        }
        times = take_turns(rivals, rounds, turn_seconds=0)
        for name, time in times.items():
            tokens = statistics.mean(len(answer.token_ids) for answer in rivals[name]())
            speed_up = times["without"] / time
            table[name].append(
                f"{tokens:.0f}, {time / len(CUSTOMERS):.2f}, {speed_up:.2f}"
            )
    print_table(["Tokens, seconds and speed-up", *requests], table.values())


def prompt_cache(rounds: int) -> None:
    """Times the first token with and without a `PromptCache`."""
    import keras_samplers as ks

    model = ks.Generator.from_preset(f"hf://{CHAT}")
    model.compile(sampler="greedy")
    messages = []
    while not messages or len(model.tokenize(messages)) < 1000:
        role = ("user", "assistant")[len(messages) % 2]
        messages += [{"role": role, "content": " ".join(WORDS[len(messages) :][:30])}]
    if messages[-1]["role"] != "user":
        messages.append(messages[0])
    question = {"role": "user", "content": "What was that about?"}
    shared = model.tokenize(" ".join([TEXT] * 9))[:500]
    batch = [shared + model.tokenize(f" Part {i}:") for i in range(8)]

    def next_turn(cache: ks.PromptCache | None) -> tuple[float, object]:
        reply = model.generate(messages, max_new_tokens=8, cache=cache)
        turn = [*messages, {"role": "assistant", "content": reply}, question]
        pieces: list[str] = []
        stream = functools.partial(model.stream, turn, cache=cache)
        waited = seconds(lambda: pieces.append(next(stream())))
        return waited, model.generate(turn, max_new_tokens=8, cache=cache)

    def eight_prompts(cache: ks.PromptCache | None) -> tuple[float, object]:
        outputs: list[object] = []
        generate = functools.partial(
            model.generate, batch, max_new_tokens=1, cache=cache
        )
        return seconds(lambda: outputs.append(generate())), outputs

    rows = []
    for name, work in {
        "a conversation of over 1,000 tokens, next turn": next_turn,
        "8 prompts that share 500 tokens, an empty cache": eight_prompts,
    }.items():
        turns = [(work(None), work(ks.PromptCache())) for _ in range(rounds + 1)][1:]
        assert all(cold[1] == warm[1] for cold, warm in turns)
        cold = statistics.median(time for (time, _), _ in turns)
        warm = statistics.median(time for _, (time, _) in turns)
        rows.append([name, f"{cold:.2f}", f"{warm:.2f}", f"{cold / warm:.1f}"])
    print_table(["Seconds to the first token", "Without", "With", "Speed-up"], rows)


def main() -> None:
    all_parts = translation, first_token, fast_forward, prompt_cache
    parts = {part.__name__: part for part in all_parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "keras-hub", "transformers", "ctranslate2")
    for name in args.only:
        parts[name](args.rounds)


if __name__ == "__main__":
    main()
