"""Tool calls and `astream` on SmolLM2, under Qwen 2.5's chat template.

python -m benchmarks.assistants

The template comes from `pip install --no-deps trl`. SmolLM2 was not trained on it, so
that its calls are valid is the work of the constraint alone.
"""

import argparse
import asyncio
import functools
import gc
import importlib.util
import itertools
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np
import psutil

import keras_samplers as ks
from benchmarks.timing import print_setup, print_table, seconds, take_turns

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]
CALLS = 100
NEW_TOKENS = 64
TICK = 0.01  # Seconds between two turns of the timer in the event loop.
TEXT = {"type": "string", "maxLength": 40}
ARGUMENTS: dict[str, dict[str, Any]] = {
    "get_weather": {"city": TEXT, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "get_time": {},
    "add": {
        "a": {"type": "integer", "minimum": -999, "maximum": 999},
        "b": {"enum": [1, 2]},
    },
    "remind": {"day": {"type": "string", "format": "date"}, "text": TEXT},
    "tag": {
        "tags": {"type": "array", "items": TEXT, "maxItems": 3},
        "shared": {"type": "boolean"},
    },
}


def tools(count: int) -> list[dict[str, Any]]:
    """The five tools, and beyond those their variants with other names and keys."""
    result = []
    for i, (name, properties) in enumerate(itertools.cycle(ARGUMENTS.items())):
        if i == count:
            return result
        suffix = f"_{i}" if i >= len(ARGUMENTS) else ""
        named = {key + suffix: schema for key, schema in properties.items()}
        parameters = {"type": "object", "properties": named, "required": list(named)}
        function = {
            "name": name + suffix,
            "description": name,
            "parameters": parameters,
        }
        result.append({"type": "function", "function": function})
    return result


def is_valid(answer: ks.Answer) -> bool:
    """Whether it has a call, and `jsonschema` accepts each of its calls."""
    schemas = {x["function"]["name"]: x["function"]["parameters"] for x in tools(5)}
    checker = jsonschema.FormatChecker()
    return bool(answer.tool_calls) and all(
        jsonschema.Draft202012Validator(
            schemas[call["name"]], format_checker=checker
        ).is_valid(call["arguments"])
        for call in (x["function"] for x in answer.tool_calls)
    )


def validity(model: ks.Generator) -> None:
    model.compile(sampler=ks.RandomSampler(temperature=1.5))
    options = {"tools": tools(5), "tool_choice": "required", "max_new_tokens": 200}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        model.export(
            path,
            "litert",
            max_length=768,
            quantize="int8",
            tools=tools(5),
            verbose=False,
        )
        sides = {
            "live": (model, {"cache": ks.PromptCache()}),
            "int8 file": (ks.load_litert(path), {}),
        }
        rows = []
        for name, (generator, more) in sides.items():
            answers = generator.generate(
                [QUESTION] * CALLS,
                seed=0,
                details=True,
                verbose=False,
                **options,
                **more,
            )
            names = {x["function"]["name"] for a in answers for x in a.tool_calls}
            stopped = sum(x.finish_reason == ks.FinishReason.STOP for x in answers)
            rows.append([name, sum(map(is_valid, answers)), stopped, len(names)])
    print_table(
        [f"Of {CALLS} replies", "valid", "ended by the model", "tools used"], rows
    )


def cost(model: ks.Generator) -> None:
    twenty = tools(20)
    model.stream(QUESTION, constraint=ks.Regex("a"))  # Reads the vocabulary.
    builds = {
        choice: seconds(
            functools.partial(model.stream, QUESTION, tools=twenty, tool_choice=choice)
        )
        for choice in ("auto", "required")
    }
    print_table(
        ["20 tools", "seconds to build"], [[k, f"{x:.2f}"] for k, x in builds.items()]
    )

    # Both sides read one prompt from their cache, and write as many tokens.
    sampler = ks.GreedySampler(min_new_tokens=NEW_TOKENS)
    options = {"sampler": sampler, "max_new_tokens": NEW_TOKENS, "details": True}
    generate = functools.partial(model.generate, cache=ks.PromptCache(), **options)
    prompt = model.tokenize(QUESTION, tools=twenty)
    rivals: dict[str, Callable[[], Any]] = {"free": functools.partial(generate, prompt)}
    for choice in builds:
        rivals[choice] = functools.partial(
            generate, QUESTION, tools=twenty, tool_choice=choice
        )
    assert all(len(work().token_ids) == NEW_TOKENS for work in rivals.values())
    times = take_turns(rivals, rounds=9, turn_seconds=0)
    print_table(
        ["20 tools", "ms per token", "over a free one"],
        [
            [k, f"{x / NEW_TOKENS * 1e3:.1f}", f"{x / times['free']:.3f}"]
            for k, x in times.items()
        ],
    )


async def eight_at_once(generator: Any) -> list[object]:
    """Whether the texts are the serial ones, and how late a timer was meanwhile."""
    calls = [
        {
            "inputs": [{"role": "user", "content": f"Name {i + 2} fruits."}],
            "seed": i,
            "max_new_tokens": 32,
        }
        for i in range(8)
    ]
    expected = ["".join(generator.stream(**call)) for call in calls]

    async def read(call: dict[str, Any]) -> str:
        return "".join([piece async for piece in generator.astream(**call)])

    await read(calls[0])  # A file's first one packs the weights.
    texts = asyncio.gather(*map(read, calls))
    delays = []
    while not texts.done():
        start = time.perf_counter()
        await asyncio.sleep(TICK)
        delays.append(1e3 * (time.perf_counter() - start - TICK))
    return [
        texts.result() == expected,
        f"{np.median(delays):.1f}",
        f"{max(delays):.0f}",
    ]


async def cancelled(generator: Any) -> list[object]:
    """The threads and the megabytes that a hundred cancelled streams leave."""

    async def read(has_begun: asyncio.Event) -> None:
        async for _ in generator.astream(QUESTION, max_new_tokens=200):
            has_begun.set()

    async def usage_after(count: int) -> np.ndarray:
        for _ in range(count):
            has_begun = asyncio.Event()
            task = asyncio.create_task(read(has_begun))
            await has_begun.wait()
            task.cancel()
            await asyncio.wait([task])
        gc.collect()
        return np.array(
            [threading.active_count(), psutil.Process().memory_info().rss >> 20]
        )

    before = await usage_after(20)
    return (await usage_after(100) - before).tolist()


def streams(model: ks.Generator) -> None:
    model.compile(sampler="top_k")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        model.export(path, "litert", max_length=256, quantize="int8", verbose=False)
        rows = [
            [name, *asyncio.run(eight_at_once(x)), *asyncio.run(cancelled(x))]
            for name, x in (("live", model), ("int8 file", ks.load_litert(path)))
        ]
    header = [
        "astream",
        "serial texts",
        "median ms late",
        "most",
        "threads left",
        "MB left",
    ]
    print_table(header, rows)


PARTS = {part.__name__: part for part in (cost, validity, streams)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    print_setup("keras", "tensorflow", "ai-edge-litert")
    model = ks.Generator.from_preset(MODEL)
    trl = Path(importlib.util.find_spec("trl").origin).parent
    model.chat_template = (trl / "chat_templates/qwen2_5.jinja").read_text()
    for name in args.only:
        PARTS[name](model)


if __name__ == "__main__":
    main()
