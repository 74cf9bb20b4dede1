"""Constraints: which real schemas they serve, and what building and using them costs.

python -m benchmarks.constraints schemas.jsonl

Each line of the file has a `schema`, and lists of `valid` and `invalid` instances.
"""

import argparse
import collections
import functools
import json
import multiprocessing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import keras_samplers as ks
from benchmarks.sides import NEW, Cell
from benchmarks.timing import print_setup, print_table, seconds, take_turns
from keras_samplers.constraints import json_schema, token_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 8.0  # Seconds. A build that takes longer counts as this.
# It cannot end early, so both sides take as many steps.
LONG = {
    "type": "array",
    "minItems": NEW,
    "items": {
        "properties": {"name": {"type": "string", "maxLength": 40}},
        "required": ["name"],
        "type": "object",
        "additionalProperties": False,
    },
}


def verdict(case: dict[str, Any]) -> str:
    try:
        matches = ks.JsonSchema(case["schema"]).matches
    except ValueError:
        return "Refused"
    valid, invalid = (
        [matches(json.dumps(x, ensure_ascii=False)) for x in case[name]]
        for name in ("valid", "invalid")
    )
    if any(invalid):
        return "Lets an invalid one through"
    return "Passes" if all(valid) else "Blocks a valid instance"


def coverage(cases: list[Any], model: Any) -> None:
    counts = collections.Counter(map(verdict, cases))
    names = (
        "Passes",
        "Refused",
        "Blocks a valid instance",
        "Lets an invalid one through",
    )
    print_table(names, [[counts[name] for name in names]])


def builders(model: Any) -> dict[str, Callable[[str], Any]]:
    """Each goes from a schema's text to being able to give a first mask."""
    import llguidance
    import outlines_core
    from huggingface_hub import hf_hub_download

    setup = model._setup()
    vocabulary = setup.vocabularies.get(
        setup.tokenizer, setup.models.adapters[0].vocab_size
    )
    end, by_bytes = setup.tokenizer.stop_ids[0], collections.defaultdict(list)
    for token, spelling in enumerate(vocabulary.spellings[: len(vocabulary)]):
        by_bytes[spelling].append(token)
    del by_bytes[b""]
    outlines = outlines_core.Vocabulary(end, dict(by_bytes))
    definition = Path(hf_hub_download(MODEL, "tokenizer.json")).read_text()
    guidance = llguidance.LLTokenizer(definition, eos_token=end)

    def ours(schema: str) -> Any:
        json_schema._automaton_of.cache_clear()
        return token_table.build(ks.JsonSchema(schema)._automaton, vocabulary)

    def with_outlines(schema: str) -> Any:
        pattern = outlines_core.json_schema.build_regex_from_schema(schema)
        return outlines_core.Index(pattern, outlines)

    def with_llguidance(schema: str) -> Any:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema)
        matcher = llguidance.LLMatcher(guidance, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher.compute_bitmask()

    return {
        "keras_samplers": ours,
        "outlines-core": with_outlines,
        "llguidance": with_llguidance,
    }


def _build(build: Callable[[str], Any], schema: str, pipe: Any) -> None:
    built: list[Any] = []
    try:
        took = seconds(lambda: built.append(build(schema)))
    except (TypeError, ValueError):
        pipe.send(None)
    else:
        pipe.send((took, getattr(built[0], "nbytes", 0)))


def timed(build: Callable[[str], Any], schema: str) -> tuple[float, int] | None:
    """Seconds and bytes, from a process that can be ended. `None` if it is refused."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=_build, args=(build, schema, theirs))
    child.start()
    found = ours.recv() if ours.poll(PATIENCE) else (PATIENCE, 0)
    child.kill()
    child.join()
    return found


def building(cases: list[Any], model: Any) -> None:
    sides, times, sizes = builders(model), collections.defaultdict(list), []
    for build in sides.values():
        build('{"type": "string"}')  # What depends on the vocabulary alone is kept.
    for schema in (json.dumps(case["schema"]) for case in cases):
        for name, build in sides.items():
            if (found := timed(build, schema)) is not None:
                times[name].append(found[0])
                sizes += [found[1] / 1e6] * bool(found[1])
    rows = {f"{name}, s": x for name, x in times.items()} | {"our tables, MB": sizes}
    print_table(
        ["Building", "Schemas", "Median", "90th percentile", "Most"],
        (
            [k, len(x), *(f"{y:.3g}" for y in np.percentile(x, [50, 90, 100]))]
            for k, x in rows.items()
        ),
    )


def decoding(cases: list[Any], model: Any) -> None:
    model.compile(sampler="top_p")
    rows, constraint = [], ks.JsonSchema(LONG)
    for count in (1, 8):
        prompts = [[token % 49152 for token in x] for x in Cell("", "", count).prompts]
        run = functools.partial(
            model.decode, prompts, max_new_tokens=NEW, stop_token_ids=None, seed=1
        )
        rivals = {
            "free": run,
            "constrained": functools.partial(run, constraint=constraint),
        }
        free, held = take_turns(rivals, rounds=9, turn=0).values()
        rows.append(
            [
                f"B{count}",
                *(f"{x / NEW * 1e3:.1f}" for x in (free, held)),
                f"{held / free:.2f}",
            ]
        )
    print_table(["ms per step", "Free", "Constrained", "Ratio"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (coverage, building, decoding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemas", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    args = parser.parse_args()
    cases = [json.loads(line) for line in args.schemas.read_bytes().splitlines()]
    print_setup("tensorflow", "keras", "outlines-core", "llguidance")
    model = ks.Generator.from_preset(f"hf://{MODEL}")
    for name in args.only:
        parts[name](cases, model)


if __name__ == "__main__":
    main()
