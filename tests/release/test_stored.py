"""What users stored with a release opens whole in every later one.

The files in `stored/` are never changed or made again. A new format adds its own.
"""

import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers import cli
from keras_samplers.backend import Mode
from keras_samplers.compatibility.moved_modules import MOVED
from keras_samplers.samplers.registry import CLASSES
from tests.support import array, decode, toys
from tests.support.exports import (
    Export,
    assert_gives_texts,
    inputs_for,
    passes_self_test,
    setting_inputs,
    stepwise,
)

RELEASES = sorted(Path(__file__).with_name("stored").iterdir())
FIRST, SECOND, THIRD = (Path(__file__).with_name("stored") / x for x in "123")
CHAT = [{"role": "user", "content": "is it the fox ?"}]
NOW_AND_THEN = [pytest.mark.slow, pytest.mark.turns(3)]


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def stored_samplers():
    for folder in RELEASES:
        for config in read(folder / "samplers.json"):
            name = f"{folder.name}-{config['class_name']}"
            yield pytest.param(folder, config, id=name)


@keras.saving.register_keras_serializable(package="stored")
class Shift(ks.LogitsProcessor):
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, logits, context):
        return logits + self.amount

    def get_config(self):
        return {"amount": self.amount}


def assert_holds(config, stored):
    """Every stored value is in `config`, which may have more keys."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"module"}:
            assert_holds(config[key], stored[key])
    else:
        assert config == stored


MODEL = toys.Tables.random(60)
DRAFT = toys.Tables.random(60, seed=1)
STATES = np.random.default_rng(0).normal(size=(60, 4)).astype("float32")


def next_with_hidden_states(prompt, cache, index):
    hidden = toys.by_last_token(STATES)(prompt, cache, index)[0]
    return MODEL.next(prompt, cache, index)[0], hidden, cache


def results_of(sampler):
    """What `results.json` holds for each sampler, as its release computed it.

    Only a deliberate change of the way to draw may alter a random sampler's tokens.
    """
    extras = {"hidden_states": np.ones((2, 8, 4), "float32"), "draft_next": DRAFT.next}
    prompts = [[2, 3], [5]]
    tokens, result = decode(
        sampler, next_with_hidden_states, prompts, 6, seed=1, **extras
    )
    results = {"tokens": tokens, "scores": array(result.scores).tolist()}
    if not isinstance(sampler, ks.BeamSampler | ks.ContrastiveSampler):
        logits = MODEL.logits([2, 3])
        history = [2, 5]
        results["distribution"] = array(sampler.distribution(logits, history)).tolist()
        results["sample"] = int(sampler.sample(logits, history, seed=1))
    return results


@pytest.mark.parametrize(
    "compiled",
    [
        pytest.param(False, marks=pytest.mark.turns(2)),
        pytest.param(True, marks=[pytest.mark.slow, pytest.mark.turns(6)]),
    ],
    ids=["eagerly", "as_stored"],
)
@pytest.mark.parametrize(("folder", "config"), list(stored_samplers()))
def test_a_sampler_keeps_its_settings_and_results(
    folder, config, compiled, monkeypatch
):
    if not compiled:  # Whatever mode the stored flags ask for.
        monkeypatch.setattr(Mode, "from_flags", lambda *args, **flags: Mode.EAGER)
    name = config["class_name"]
    pickled = pickle.loads((folder / "samplers.pickle").read_bytes())[name]
    stored_results = read(folder / "results.json")[name]
    deserialized = ks.deserialize(config)
    assert_holds(ks.serialize(deserialized), config)
    assert ks.serialize(pickled) == ks.serialize(deserialized)
    # Compiled, the two share their programs, so the second costs little.
    for sampler in [pickled, deserialized] if compiled else [pickled]:
        results = results_of(sampler)
        assert results.keys() == stored_results.keys()
        for key, expected in stored_results.items():
            if key in ("scores", "distribution"):
                np.testing.assert_allclose(results[key], expected, atol=1e-4)
            else:
                assert results[key] == expected


@pytest.mark.parametrize("old_module", MOVED)
def test_a_pickle_finds_a_class_by_its_old_module(old_module):
    for name in MOVED[old_module]:
        reference = f"ckeras_samplers.{old_module}\n{name}\n."  # Pickle's GLOBAL op.
        assert pickle.loads(reference.encode()).__name__ == name
    with pytest.raises(AttributeError, match="Missing"):
        pickle.loads(f"ckeras_samplers.{old_module}\nMissing\n.".encode())


def test_a_pickle_gets_the_defaults_of_keywords_that_it_lacks():
    sampler = ks.TopPSampler(0.6, seed=1)
    for name in ("k", "frequency_penalty", "banned_token_ids"):
        del sampler._settings[name]
    loaded = pickle.loads(pickle.dumps(sampler))
    assert loaded.get_config() == ks.TopPSampler(0.6, seed=1).get_config()
    assert loaded.sample(np.log([0.2, 0.7, 0.1])) == 1


def test_every_class_has_a_stored_config():
    names = {x["class_name"] for x in read(RELEASES[-1] / "samplers.json")}
    assert names == {cls.__name__ for cls in CLASSES.values()}


def test_a_pickle_keeps_its_settings_and_seed_state():
    sampler = pickle.loads((FIRST / "sampler.pickle").read_bytes())
    assert repr(sampler) == "TopPSampler(p=0.5, seed=7, logit_bias={2: 1.5})"
    assert array(sampler.variables[0]).tolist() == [7, 1]
    assert sampler.sample([0.0, 0.0, 0.0]) == 2  # Its bias gives that id 69%.


def test_a_pickled_generator_and_result_open():
    loaded, result = pickle.loads((FIRST / "generator.pickle").read_bytes())
    assert array(result.token_ids).tolist() == [[[2, 3, 4, 5]]]
    again = loaded.decode("a", max_new_tokens=3)
    for name, stored in vars(result).items():
        np.testing.assert_allclose(array(getattr(again, name)), stored, atol=1e-5)


@pytest.mark.parametrize("compile", [True, False])
def test_a_keras_file_keeps_weights_tokenizer_sampler_and_mode(compile):
    """Its model gives the next letter, and its stop sequence is `de`."""
    loaded = keras.saving.load_model(FIRST / "generator.keras", compile=compile)
    assert repr(loaded.sampler) == (
        "TopPSampler(p=0.5, seed=7, logit_bias={2: 1.5}, stop_sequences=[[5, 6]])"
    )
    assert loaded.run_eagerly
    assert loaded.generate(["a", "jk"], max_new_tokens=3) == ["abcd", "jklmn"]
    assert loaded.generate("b") == "bcde"
    if compile:
        assert int(loaded.optimizer.iterations.numpy()) == 1


def test_an_ensemble_keeps_its_members_and_weights():
    loaded = keras.saving.load_model(FIRST / "ensemble.keras")
    result = loaded.decode([0], max_new_tokens=1)  # 3 to 1, of [.2, .8] and [.6, .4].
    assert array(result.token_ids).tolist() == [[[0, 1]]]
    np.testing.assert_allclose(np.exp(array(result.scores)), 0.7, atol=1e-5)


def test_an_exported_file_runs():
    from ai_edge_litert.interpreter import Interpreter

    file = Interpreter(model_path=str(FIRST / "generator.tflite"))
    outputs = file.get_signature_runner("generate")(
        token_ids=np.int32([[3, 0, 0, 0, 0, 0, 0, 0]]),
        prompt_lengths=np.int32([1]),
        seed=np.int32([0]),
    )
    assert outputs["token_ids"].tolist() == [[[3, 4, 5, 6, 0, 0, 0, 0]]]


def test_an_unfinished_output_resumes(tmp_path):
    output = Path(shutil.copy(FIRST / "unfinished.jsonl", tmp_path))
    before = output.read_text().splitlines()
    flags = f"--resume --scores --max-new-tokens 2 --stop z --seed 3 -o {output}"
    files = ["--model", str(FIRST / "generator.keras"), "-i", str(FIRST / "in.jsonl")]
    assert cli.main(["generate", *flags.split(), *files]) == 0
    after = output.read_text().splitlines()
    assert after[:2] == before[:2]
    assert [json.loads(line)["text"] for line in after] == ["abc", "fgh", "ijkl"]


@pytest.mark.parametrize(
    "command",
    [
        "generate -i in.csv --top-log-probs 2 --max-new-tokens 3 --seed 3",
        "score -i in.csv --per-token",
    ],
    ids=["generate", "score"],
)
def test_outputs_of_a_table_resume(command, tmp_path, monkeypatch):
    """Its rows are `a`, `f` with a limit of 1, and `ij` with a choice."""
    monkeypatch.chdir(SECOND)
    name = command.split()[0]
    output = Path(shutil.copy(f"{name}.jsonl", tmp_path))
    before = output.read_text().splitlines()
    files = ["--model", str(FIRST / "generator.keras"), "-o", str(output)]
    assert cli.main([*command.split(), "--resume", *files]) == 0
    after = output.read_text().splitlines()
    assert after[:2] == before[:2]
    records = [*map(json.loads, after)]
    if name == "generate":
        assert [x["text"] for x in records] == ["abcd", "fg", "ijkl"]
    else:  # The next letter is certain, and each other costs 30.
        assert [x["score"] for x in records] == pytest.approx([0, -30, -60], abs=0.1)


@pytest.mark.parametrize("form", ["config", "pickle"])
def test_constraints_keep_their_meaning(form):
    if form == "config":
        loaded = [ks.deserialize(x) for x in read(SECOND / "constraints.json")]
    else:
        loaded = pickle.loads((SECOND / "constraints.pickle").read_bytes())
    regex, choice, schema, sampler = loaded
    assert regex == ks.Regex("é[0-9]{2}")
    assert choice == ks.Choice(["yes", "no"])
    texts = '{"b": 1, "a": true}', '{"a": true, "b": 1}', '{"b": 1, "a": true, "c": 1}'
    assert [*map(schema.matches, texts)] == [True, False, False]
    assert sampler.sample([0.0, 0.0, 1.0, 2.0], history=[1]) == 2  # `es` after `y`.


def test_a_result_keeps_its_likeliest_tokens():
    result = pickle.loads((SECOND / "result.pickle").read_bytes())
    assert array(result.top_token_ids)[0, 0, 1].tolist() == [1, 0]
    likeliest = np.exp(array(result.top_log_probs)[0, 0, 1])
    np.testing.assert_allclose(likeliest, [0.8, 0.2], atol=1e-5)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["chat.keras", "chat.pickle"])
def test_a_checkpoint_keeps_its_tokenizer_template_and_answers(name):
    path, answers = SECOND / name, read(SECOND / "chat.json")
    if path.suffix == ".keras":
        loaded = keras.saving.load_model(path)
    else:
        loaded = pickle.loads(path.read_bytes())
    assert loaded.tokenize(CHAT) == answers["prompt"]
    assert loaded.generate(CHAT, max_new_tokens=8, seed=1) == answers["reply"]


@pytest.mark.hub
def test_a_tied_llama_opens_though_its_file_does_not_say_that_it_is_tied():
    loaded = keras.saving.load_model(SECOND / "tied.keras")
    assert loaded.generate([5, 6, 7], max_new_tokens=5)[3:] == [23, 132, 318, 161, 23]


def test_an_exported_file_keeps_its_tokenizer_settings_and_constraint():
    file, answers = ks.load_litert(SECOND / "chat.tflite"), read(SECOND / "chat.json")
    assert file.tokenize(CHAT) == answers["prompt"]
    assert file.settings["top_p"] == pytest.approx(0.8)
    assert file.generate(CHAT, max_new_tokens=8, seed=1) == answers["reply"]
    assert file.generate(CHAT, temperature=0, constraint=0) == answers["digits"]


def test_the_second_releases_file_runs_by_its_signatures():
    file, answers = Export(None, SECOND / "chat.tflite"), read(SECOND / "chat.json")
    metadata = file.metadata["keras_samplers"]
    inputs = inputs_for([answers["prompt"]], metadata["max_length"], [0])
    defaults = metadata["settings"] | {"constraint": 0}
    inputs |= setting_inputs([{"temperature": 0}], defaults)
    for signatures in (file.interpreter, file.compiled_model):
        last_step = stepwise(signatures, inputs)[-1]
        for outputs in (signatures["generate"](**inputs), last_step):
            ids = outputs["token_ids"][0, 0, : outputs["lengths"][0, 0]].tolist()
            digits = file.loaded.detokenize(ids[len(answers["prompt"]) :])
            assert digits == answers["digits"]


@pytest.mark.parametrize("form", ["config", "pickle"])
def test_joined_constraints_keep_their_meaning(form):
    if form == "config":
        loaded = [ks.deserialize(x) for x in read(THIRD / "constraints.json")]
    else:
        loaded = pickle.loads((THIRD / "constraints.pickle").read_bytes())
    concat, until = loaded
    assert [*map(concat.matches, ("<a>x</a>no", "<a>x</a>"))] == [True, False]
    assert [*map(until.matches, ("café.", "café. é."))] == [True, False]


def test_pickled_answers_keep_their_fields():
    answer, transcript, cache = pickle.loads((THIRD / "answers.pickle").read_bytes())
    assert answer.tool_calls[0]["function"]["name"] == "lamp"
    assert answer.message["tool_calls"] == answer.tool_calls
    assert dataclasses.asdict(transcript) == read(THIRD / "answers.json")["transcript"]
    assert (type(cache), cache.reused) == (ks.PromptCache, 0)


def test_an_apps_file_keeps_its_tools_text_cache_and_self_test():
    """Its weights are int4, so its tokens may differ between processors."""
    file = Export(None, THIRD / "app.tflite")
    prompt = read(THIRD / "answers.json")["prompt"]
    assert passes_self_test(file, file.interpreter)
    cache = ks.PromptCache()
    for _ in range(2):
        answer = file.loaded.generate(CHAT, details=True, cache=cache)
        assert answer.tool_calls[0]["function"]["name"] == "lamp"
    assert cache.reused == len(prompt) - 1
    inputs = inputs_for([prompt], 256, [0]) | {"constraint": np.int32([0])}
    assert_gives_texts(file.compiled_model, inputs, [file.loaded.generate(CHAT)])


@pytest.mark.parametrize(
    "suffix", ["tflite", pytest.param("keras", marks=[pytest.mark.hub, *NOW_AND_THEN])]
)
def test_an_encoder_decoder_and_a_whisper_keep_their_answers(suffix):
    load = ks.load_litert if suffix == "tflite" else keras.saving.load_model
    answers = read(THIRD / "answers.json")
    translator = load(THIRD / f"translator.{suffix}")
    assert translator.generate(["w4 w5 w6", "w9"], 7) == answers["translations"]
    chirp = np.sin(np.arange(8000) ** 1.5 / 99).astype("float32")
    transcript = load(THIRD / f"whisper.{suffix}").transcribe(chirp)
    assert dataclasses.asdict(transcript) == answers["transcript"]


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(3)
def test_an_output_with_tool_calls_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(THIRD)
    output = Path(shutil.copy("tools.jsonl", tmp_path))
    before = output.read_bytes()
    command = "generate --model assistant.keras -i in.jsonl --max-new-tokens 90"
    command += " --tools tools.json --tool-choice required --resume"
    assert cli.main([*command.split(), "-o", str(output)]) == 0
    assert output.read_bytes().startswith(before)
    records = map(json.loads, output.read_text().splitlines())
    assert [x["tool_calls"][0]["function"]["name"] for x in records] == ["lamp"] * 2
