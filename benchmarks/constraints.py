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
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import keras_samplers as ks
from benchmarks.sides import NEW_TOKENS, random_prompts
from benchmarks.timing import print_setup, print_table, seconds, take_turns
from keras_samplers.constraints import json_schema
from keras_samplers.constraints.table_builder import build_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TIMEOUT = 8.0  # Seconds. A build that takes longer is stopped, and counts as this.
# A text under this schema cannot end early, so it takes as many steps as a free one.
LONG_LIST = {
    "type": "array",
    "minItems": NEW_TOKENS,
    "items": {
        "properties": {"name": {"type": "string", "maxLength": 40}},
        "required": ["name"],
        "type": "object",
        "additionalProperties": False,
    },
}
Case = dict[str, Any]  # One line of the file.
Build = Callable[[str], object]


def verdict(case: Case) -> str:
    try:
        matches = ks.JsonSchema(case["schema"]).matches
    except ValueError:
        return "Refused"
    valid, invalid = (
        [matches(json.dumps(value, ensure_ascii=False)) for value in case[name]]
        for name in ("valid", "invalid")
    )
    if any(invalid):
        return "Lets an invalid one through"
    return "Passes" if all(valid) else "Blocks a valid instance"


def coverage(cases: list[Case], model: ks.Generator) -> None:
    counts = collections.Counter(map(verdict, cases))
    names = (
        "Passes",
        "Refused",
        "Blocks a valid instance",
        "Lets an invalid one through",
    )
    print_table(names, [[counts[name] for name in names]])


def builders(model: ks.Generator) -> dict[str, Build]:
    """For each library, the work from a schema's text to its first token mask."""
    import llguidance
    import outlines_core
    from huggingface_hub import hf_hub_download

    pipeline = model._pipeline()
    vocabulary = pipeline.vocabularies.get(
        pipeline.tokenizer, pipeline.adapter.vocab_size
    )
    end_id = pipeline.tokenizer.stop_ids[0]
    by_bytes = collections.defaultdict(list)
    for token, spelling in enumerate(vocabulary.spellings[: len(vocabulary)]):
        by_bytes[spelling].append(token)
    del by_bytes[b""]
    outlines = outlines_core.Vocabulary(end_id, dict(by_bytes))
    definition = Path(hf_hub_download(MODEL, "tokenizer.json")).read_text()
    guidance = llguidance.LLTokenizer(definition, eos_token=end_id)

    def ours(schema: str) -> object:
        json_schema._automaton_of.cache_clear()
        automaton = ks.JsonSchema(schema)._automaton
        return build_table(automaton, vocabulary)

    def with_outlines(schema: str) -> object:
        pattern = outlines_core.json_schema.build_regex_from_schema(schema)
        return outlines_core.Index(pattern, outlines)

    def with_llguidance(schema: str) -> object:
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


def _build(build: Build, schema: str, pipe: Connection) -> None:
    built: list[object] = []
    try:
        took = seconds(lambda: built.append(build(schema)))
    except (TypeError, ValueError):
        pipe.send(None)
    else:
        pipe.send((took, getattr(built[0], "nbytes", 0)))


def timed(build: Build, schema: str) -> tuple[float, int] | None:
    """The seconds and bytes of a build, or `None` if the schema is refused.

    The build runs in a child process, so that it can be stopped.
    """
    context = multiprocessing.get_context("fork")
    parent_end, child_end = context.Pipe()
    child = context.Process(target=_build, args=(build, schema, child_end))
    child.start()
    cost = parent_end.recv() if parent_end.poll(TIMEOUT) else (TIMEOUT, 0)
    child.kill()
    child.join()
    return cost


def building(cases: list[Case], model: ks.Generator) -> None:
    sides = builders(model)
    times = collections.defaultdict(list)
    sizes = []
    for build in sides.values():
        build('{"type": "string"}')  # Warms up what depends only on the vocabulary.
    for schema in (json.dumps(case["schema"]) for case in cases):
        for name, build in sides.items():
            if (cost := timed(build, schema)) is not None:
                took, table_bytes = cost
                times[name].append(took)
                if table_bytes:
                    sizes.append(table_bytes / 1e6)
    samples = {f"{name}, s": values for name, values in times.items()}
    samples["our tables, MB"] = sizes
    rows = []
    for name, values in samples.items():
        percentiles = np.percentile(values, [50, 90, 100])
        rows.append([name, len(values), *(f"{value:.3g}" for value in percentiles)])
    print_table(["Building", "Schemas", "Median", "90th percentile", "Most"], rows)


def decoding(cases: list[Case], model: ks.Generator) -> None:
    model.compile(sampler="top_p")
    rows = []
    constraint = ks.JsonSchema(LONG_LIST)
    for count in (1, 8):
        prompts = [[token % 49152 for token in ids] for ids in random_prompts(count)]
        run = functools.partial(
            model.decode,
            prompts,
            max_new_tokens=NEW_TOKENS,
            stop_token_ids=None,
            seed=1,
        )
        rivals = {
            "free": run,
            "constrained": functools.partial(run, constraint=constraint),
        }
        free, constrained = take_turns(rivals, rounds=9, turn_seconds=0).values()
        rows.append(
            [
                f"B{count}",
                *(f"{time / NEW_TOKENS * 1e3:.1f}" for time in (free, constrained)),
                f"{constrained / free:.2f}",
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
