"""One file with runtime settings and constraints, beside the model that wrote it.

It is run by `load_litert`, by the command line, and by its signatures.
"""

import dataclasses
import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.litert.export.flatbuffer import OPS, FlatbufferFile
from tests import ROOT
from tests.support import array
from tests.support.answers import joined
from tests.support.exports import (
    CONSTRAINTS,
    assert_gives,
    assert_gives_texts,
    assert_same,
    chat_file,
    inputs_for,
    setting_inputs,
    state_in,
    stepwise,
)

pytestmark = pytest.mark.hub

TEXTS = ["the fox", "is n't it 🦊 home ?", ""]
CHAT = [{"role": "user", "content": "<s>"}]
MAX_LENGTH = 80


@pytest.fixture
def live():
    return chat_file().generator


@pytest.fixture
def loaded():
    return chat_file().loaded


@pytest.fixture
def signatures():
    return chat_file().interpreter


@pytest.fixture
def path():
    return chat_file().path


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (TEXTS, {"seed": 2**40 + 3}),
        (TEXTS[0], {"strip_prompt": True, "sampler": "greedy"}),
        ([CHAT, CHAT], {"seed": [4, 5], "sampler": ks.MinPSampler(0.1, temperature=2)}),
        (TEXTS, {"max_new_tokens": [0, 5, 1], "batch_size": 2, "sampler": "top_k"}),
        ([[5, 9], [7]], {"max_length": 4}),
        (
            TEXTS,
            {
                "max_new_tokens": 40,
                "constraint": [CONSTRAINTS[0], None, CONSTRAINTS[1]],
            },
        ),
        ([], {}),
    ],
)
def test_it_answers_as_the_generator_does(live, loaded, inputs, options):
    options = {"max_new_tokens": 6, "seed": 1} | options
    assert loaded.generate(inputs, **options) == live.generate(inputs, **options)
    assert_same(loaded.decode(inputs, **options), live.decode(inputs, **options))
    assert loaded.tokenize(inputs) == live.tokenize(inputs)


@pytest.mark.parametrize("inputs", [TEXTS, [CHAT, CHAT], [[5, 9], [7]]])
def test_its_answers_have_the_details_of_the_generator(live, loaded, inputs):
    options = {"max_new_tokens": 6, "seed": 1, "details": True}
    items = list(loaded.stream(inputs, **options))
    expected = live.generate(inputs, **options)
    for i, answer in enumerate(loaded.generate(inputs, **options)):
        assert answer == joined([expected[i]])
        assert answer == joined(item[i] for item in items)


def test_a_stop_string_ends_its_row(live, loaded):
    options = {"max_new_tokens": 12, "seed": 1, "strip_prompt": True}
    whole_text = loaded.generate(TEXTS, **options)[0]
    options["stop_strings"] = next(char for char in whole_text[3:] if char.isascii())
    expected = live.generate(TEXTS, **options)
    assert len(expected[0]) < len(whole_text)
    assert loaded.generate(TEXTS, **options) == expected
    assert "".join(loaded.stream(TEXTS[0], **options)) == expected[0]
    assert_same(loaded.decode(TEXTS, **options), live.decode(TEXTS, **options))


def test_streams_and_threads_share_a_file(loaded):
    options = {"seed": 1, "max_new_tokens": 40}
    prompts = [CHAT, TEXTS[0]]

    def generate(prompt):
        return loaded.generate(prompt, **options)

    expected = [generate(prompt) for prompt in prompts]
    first, second = (loaded.stream(prompt, **options) for prompt in prompts)
    first_piece = next(first)
    assert "".join(second) == expected[1]
    assert first_piece + "".join(first) == expected[0]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(generate, prompts * 4)) == expected * 4
    assert loaded.generate("a", 30) != loaded.generate("a", 30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "Received: temperature=-1"),
        ({"top_k": [1, 2]}, "one for each of 1 prompts"),
        ({"num_beams": 2}, "takes no other `num_beams`. It takes max_new_tokens"),
        ({"sampler": "beam"}, "Received: sampler='beam'"),
        ({"sampler": ks.TopPSampler(min_new_tokens=2)}, "Received: min_new_tokens=2"),
        ({"constraint": ks.Regex("a")}, "one of the 2 that the file was exported with"),
        ({"constraint": 2}, "Received: constraint=2"),
        ({"constraint": 0, "stop_strings": "a"}, "under beam search or a constraint"),
        ({"stop_token_ids": [7]}, "built in"),
        ({"inputs": [5] * 81}, "the file's `max_length`, 80 tokens"),
        ({"inputs": [5, 320]}, "Received: id=320"),
    ],
)
def test_what_the_file_cannot_do_is_refused(loaded, options, message):
    with pytest.raises(ValueError, match=message):
        loaded.stream(**{"inputs": "a"} | options)


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.9999])
def test_a_file_that_is_cut_short_says_so(path, fraction, tmp_path):
    content = path.read_bytes()
    (tmp_path / "a.tflite").write_bytes(content[: int(len(content) * fraction)])
    with pytest.raises(ValueError, match="cut short"):
        ks.load_litert(tmp_path / "a.tflite")


def test_it_needs_neither_tensorflow_nor_keras(live, path):
    settings = [
        {"temperature": 0},
        {"temperature": 1.3, "top_k": 7},
        {"top_p": 0.5, "repetition_penalty": 1.4},
        {"top_p": 1, "min_p": 0.2, "presence_penalty": 1},
        {"frequency_penalty": 2},
    ]
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras"]))
import keras_samplers as ks
file = ks.load_litert({str(path)!r})
call = dict(max_new_tokens=8, seed=3, cache=ks.PromptCache())
texts = [file.generate({CHAT}, **call, **x) for x in {settings}]
print(json.dumps([texts, file.generate("a", constraint=0, strip_prompt=True)]))
"""
    python = os.environ.get("LITERT_PYTHON", sys.executable)
    process = subprocess.run(
        [python, "-c", script], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    texts, json_text = json.loads(process.stdout)
    files_sampler = ks.RandomSampler(top_p=0.8, temperature=0.7)
    samplers = [files_sampler.replace(**row) for row in settings]
    assert texts == live.generate(
        [CHAT] * 5, max_new_tokens=8, seed=[3] * 5, sampler=samplers
    )
    assert json.loads(json_text) in ({"a": "é"}, {"a": 7})


def test_the_command_line_takes_the_file(live, path, tmp_path, capsys, monkeypatch):
    def run(*words):
        """The exit status, the standard output and the standard error."""
        flags = f"--model {path} --max-new-tokens 6 --seed 2 --temperature 1.5"
        return cli.main([*words, *flags.split()]), *capsys.readouterr()

    options = {"max_new_tokens": 6, "sampler": live.sampler.replace(temperature=1.5)}
    text = live.generate("the", seed=2, **options)
    assert run("generate", "the")[:2] == (0, text + "\n")
    assert run("generate", "the", "--stream")[:2] == (0, text + "\n")
    status, _, error = run("generate", "the", "--top-log-probs", "2")
    assert status == 1
    assert "An exported file has no `--top-log-probs`" in error

    monkeypatch.setattr("sys.stdin", io.StringIO("<s>\n"))
    assert run("chat")[:2] == (0, live.generate(CHAT, seed=2, **options) + "\n")

    lines = [
        {"prompt": "the"},
        {"prompt": "a", "settings_override": {"sampler": "greedy", "temperature": 0}},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    printed = run("generate", "-i", str(tmp_path / "in.jsonl"))[1].splitlines()
    greedy_text = live.generate("a", max_new_tokens=6, sampler="greedy")
    assert [json.loads(line)["text"] for line in printed] == [text, greedy_text]

    status, _, error = run("generate", "the", "--num-beams", "2")
    assert status == 1
    assert error.count("\n") == 1
    assert "num_beams=2" in error


# The inputs at which the file's sampler changes nothing, and takes nine tokens.
NEUTRAL_INPUTS = {
    "max_new_tokens": 9,
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "constraint": -1,
}
SETTINGS = [
    {},
    {"temperature": 0.0},
    {"top_k": 1},
    {"top_k": 4, "temperature": 1.5},
    {"top_k": 150, "top_p": 0.95, "temperature": 3.0},
    {"top_k": 10**6},
    {"top_p": 0.6, "repetition_penalty": 1.5, "max_new_tokens": 4},
    {"min_p": 0.2, "temperature": 0.7, "presence_penalty": 0.5},
    {"top_p": 0.8, "min_p": 0.05, "frequency_penalty": -0.5},
    {"max_new_tokens": 0},
]


def signature_inputs(rows):
    """The file's inputs: for each row's settings one prompt, with the row's seed."""
    inputs = inputs_for([[5, 9, 14]] * len(rows), MAX_LENGTH, range(len(rows)))
    return inputs | setting_inputs(rows, NEUTRAL_INPUTS)


def decode_live(live, inputs, **options):
    """What the live model gives for a signature's `inputs`, in buffers as long."""
    result = live.decode(
        inputs["token_ids"][:, :3].tolist(),
        max_new_tokens=inputs["max_new_tokens"],
        seed=inputs["seed"],
        **options,
    )
    padding = [(0, 0), (0, 0), (0, MAX_LENGTH - result.token_ids.shape[-1])]
    return dataclasses.replace(
        result,
        token_ids=np.pad(result.token_ids, padding),
        token_log_probs=np.pad(result.token_log_probs, padding),
    )


@pytest.mark.parametrize(
    "rows",
    [
        SETTINGS,
        SETTINGS[:4],
        SETTINGS[6:],
        SETTINGS[1:3],
        [{"temperature": 0.0, "presence_penalty": 9.0}, {"top_k": 1}],
    ],
    ids=["all", "no penalty", "no top-k", "greedy", "greedy with a penalty"],
)
def test_each_row_gets_what_decode_gives_for_its_settings(live, signatures, rows):
    samplers = []
    for row in rows:
        settings = {name: row[name] for name in row if name != "max_new_tokens"}
        samplers.append(ks.RandomSampler().replace(**settings))
    inputs = signature_inputs(rows)
    assert_gives(signatures, inputs, decode_live(live, inputs, sampler=samplers))


def test_a_loop_copies_the_cache_by_no_op_of_its_own(path):
    file = FlatbufferFile(path.read_bytes())
    readers = set()
    for graph in file.subgraphs:
        codes = {op: file.builtin_code(op) for op in graph.ops}
        writes = [op for op in graph.ops if codes[op] == OPS.DYNAMIC_UPDATE_SLICE]
        caches = {op.outputs[0] for op in writes}
        readers |= {codes[op] for op in graph.ops if caches.intersection(op.inputs)}
    assert readers == {OPS.BATCH_MATMUL}


def test_the_input_constraint_chooses_for_each_row(live, signatures):
    inputs = signature_inputs([{"constraint": choice} for choice in (1, -1, 0)])
    constraints = [CONSTRAINTS[1], None, CONSTRAINTS[0]]
    expected = decode_live(live, inputs, sampler="random", constraint=constraints)
    assert_gives(signatures, inputs, expected)
    assert array(expected.finish_reasons)[0] == ks.FinishReason.STOP


def test_a_value_out_of_range_ends_its_row_alone(signatures):
    bad_values = {
        "temperature": [-0.1, np.nan, np.inf],
        "top_k": [-1],
        "top_p": [0.0, 1.01, np.nan],
        "min_p": [-0.1, 1.1],
        "repetition_penalty": [0.0, np.inf],
        "presence_penalty": [np.nan, -np.inf],
        "frequency_penalty": [np.inf],
        "max_new_tokens": [-1],
        "constraint": [2, -2],
    }
    bad_rows = [{name: value} for name in bad_values for value in bad_values[name]]
    outputs = signatures["generate"](**signature_inputs([{}, *bad_rows]))
    alone = signatures["generate"](**signature_inputs([{}]))
    assert (outputs["finish_reasons"][1:] == ks.FinishReason.NO_TOKEN).all()
    assert outputs["lengths"][1:].max() == 3 < alone["lengths"].item()
    np.testing.assert_array_equal(outputs["token_ids"][:1], alone["token_ids"])


def app_inputs(prompts, seeds, **settings):
    """The inputs of the signatures, with the same `settings` for each row."""
    defaults = chat_file().loaded.settings | {"constraint": -1}
    inputs = inputs_for(prompts, MAX_LENGTH, seeds)
    return inputs | setting_inputs([settings] * len(prompts), defaults)


@pytest.mark.parametrize("settings", [{"temperature": 3.0}, {"constraint": 0}])
def test_the_text_outputs_are_the_texts_of_generate(loaded, signatures, settings):
    """A random model writes many bytes that are no character."""
    prompts = [*TEXTS, "🦊"] * 8
    seeds = list(range(len(prompts)))
    settings = settings | {"max_new_tokens": 30}
    texts = loaded.generate(prompts, seed=seeds, strip_prompt=True, **settings)
    ids = loaded.tokenize(prompts)
    assert_gives_texts(signatures, app_inputs(ids, seeds, **settings), texts)
    first = app_inputs(ids[:1], seeds[:1], **settings)
    assert_gives_texts(chat_file().compiled_model, first, texts[:1])


def test_a_cache_changes_no_token_of_any_history(loaded):
    """The history grows, is edited and is cut, in batches of changing size."""
    rng = np.random.default_rng(0)
    cache = ks.PromptCache()
    cached = []
    history = [7]
    for turn in range(40):
        kept = history[: rng.choice([len(history), rng.integers(1, len(history) + 1)])]
        endings = [rng.integers(5, 300, rng.integers(9)).tolist() for _ in range(3)]
        prompts = sorted((kept[:50] + x for x in endings[: 1 + turn % 3]), key=len)
        options = {"max_new_tokens": int(rng.integers(1, 20)), "seed": turn}
        result = loaded.decode(prompts, cache=cache, **options)
        assert_same(result, loaded.decode(prompts, **options))
        shared = os.path.commonprefix([cached, *(x[:-1] for x in prompts)])  # noqa: RUF071
        assert cache.reused == len(shared)
        history = result.token_ids[0, 0, : result.lengths[0, 0]].tolist()
        cached = history[:-1]


def test_a_stream_that_is_closed_early_leaves_its_tokens_in_the_cache(loaded):
    cache = ks.PromptCache()
    stream = loaded.stream([5, 9, 7], cache=cache, seed=1, max_new_tokens=30)
    ids = next(stream) + next(stream) + next(stream)
    stream.close()
    answer = loaded.generate([*ids, 8], cache=cache, seed=2)
    assert (answer, cache.reused) == (loaded.generate([*ids, 8], seed=2), len(ids) - 1)


def test_a_cache_of_another_model_is_dropped_with_one_line(live, loaded, path):
    cache = ks.PromptCache()
    call = {"inputs": [5, 9, 7, 8], "max_new_tokens": 3, "seed": 1}
    expected = live.generate(**call, cache=cache)
    with pytest.warns(
        UserWarning, match="^[^\n]*another file or model[^\n]*$"
    ) as caught:
        assert (loaded.generate(**call, cache=cache), cache.reused) == (expected, 0)
    assert caught[0].filename == __file__
    again = ks.load_litert(path)
    assert (again.generate(**call, cache=cache), cache.reused) == (expected, 3)
    assert (live.generate(**call, cache=cache), cache.reused) == (expected, 0)
    with pytest.raises(TypeError, match="Received: cache=True"):
        loaded.generate(**call, cache=True)


def test_extend_reads_each_row_after_its_own_state(loaded, signatures):
    earlier = [[5, 9, 7, 8, 6, 6], [9, 9, 4, 11, 12]]
    state = state_in(stepwise(signatures, app_inputs(earlier, [0, 0]))[-1])
    prompts = [[5, 9, 7, 8, 20, 21], [9, 9, 4, 30, 31, 32, 33]]
    inputs = app_inputs(prompts, [1, 2])
    expected = loaded.decode(prompts, MAX_LENGTH, seed=[1, 2])
    outputs = stepwise(signatures, inputs, state)[-1]
    assert_same(outputs, expected)
    reused = chat_file().metadata["keras_samplers"]["prompt_cache"]["reused"]
    assert outputs[reused].tolist() == [3, 3]

    # With other keys and values, it would go wrong if it did not skip those tokens.
    spoiled = {name: -x if x.ndim == 4 else x for name, x in state.items()}
    scores = stepwise(signatures, inputs, spoiled)[-1]["scores"]
    assert np.abs(scores - outputs["scores"]).min() > 0.01

    # Another file's state has another id.
    file_id = chat_file().metadata["keras_samplers"]["prompt_cache"]["file_id"]
    foreign = {
        name: x - 1 if x.tolist() == [file_id] * 2 else x for name, x in spoiled.items()
    }
    assert_same(stepwise(signatures, inputs, foreign)[-1], expected)
    refused = signatures["step"](**foreign)
    assert refused["finish_reasons"].tolist() == [[ks.FinishReason.NO_TOKEN]] * 2


def test_the_chat_command_uses_the_cache(loaded, path, capsys, monkeypatch):
    cache = ks.PromptCache()
    monkeypatch.setattr(ks, "PromptCache", lambda: cache)
    monkeypatch.setattr(sys, "stdin", io.StringIO("the\nfox\n"))
    assert not cli.main(["chat", "--model", str(path), "--max-new-tokens", "2"])
    first_prompt = loaded.tokenize([{"role": "user", "content": "the"}])
    assert cache.reused >= len(first_prompt)
