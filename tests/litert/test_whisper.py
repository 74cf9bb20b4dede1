"""Whisper's files give the live model's transcripts, to an app and to `load_litert`."""

import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import tensorflow as tf

import keras_samplers as ks
from keras_samplers.litert.export.flatbuffer import OPS, FlatbufferFile
from keras_samplers.litert.runtime import reading
from keras_samplers.speech.features import CONTEXT_SIZE
from tests import ROOT
from tests.support import array, exports, speech, whisper
from tests.support.tiny_configs import TINY_CONFIGS
from tests.support.whisper import CONTEXT, WINDOW, noise

pytestmark = [pytest.mark.hub, pytest.mark.peers, pytest.mark.slow]
RECORDINGS = [noise(3.337), noise(0.3, 1), noise(1, 2)]


def export(model, folder, max_length=CONTEXT, **options):
    return exports.export(model, folder, max_length, stop_token_ids="auto", **options)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    model = ks.Generator.from_preset(whisper.write(tmp_path_factory.mktemp("whisper")))
    model.compile(sampler=ks.BeamSampler(2), jit_compile=False)
    return model


@pytest.fixture(scope="module")
def file(live, tmp_path_factory):
    return export(live, tmp_path_factory.mktemp("file"))


def app_inputs(spec, languages, tasks, timestamps=0):
    """The same window in each row, after the start token alone."""
    count = len(languages)
    prompts = [[spec.start_token_id]] * count
    return exports.inputs_for(prompts, CONTEXT, [0] * count) | {
        "encoder_inputs": np.stack([RECORDINGS[2]] * count),
        "encoder_context": np.zeros((count, CONTEXT_SIZE), "float32"),
        "language": np.int32(languages),
        "task": np.int32(tasks),
        "timestamps": np.full(count, timestamps, "int32"),
    }


@pytest.mark.parametrize(
    "options", [{}, {"language": "fr", "task": "translate", "prompt": "the fox"}]
)
def test_the_file_transcribes_as_the_live_model(live, file, options):
    expected = live.transcribe(RECORDINGS, **options)
    assert file.loaded.transcribe(RECORDINGS, **options) == expected


def test_an_app_gives_samples_a_language_and_a_task(live, file):
    spec = live.model.spec
    french = spec.language_ids["fr"]
    translate = spec.task_ids["translate"]
    generate = file.interpreter["generate"]
    outputs = generate(**app_inputs(spec, [0, french, 7, 0], [0, translate, 0, french]))
    expected = array(live.decode(RECORDINGS[2]).token_ids)[0, 0]
    assert outputs["token_ids"][0, 0].tolist() == expected.tolist()
    assert file.loaded.generate(RECORDINGS[2]) == live.generate(RECORDINGS[2])
    prompt = [spec.start_token_id, french, translate, spec.no_timestamps_id]
    assert outputs["token_ids"][1, 0, :4].tolist() == prompt
    is_refused = outputs["finish_reasons"][:, 0] == ks.FinishReason.NO_TOKEN
    assert is_refused.tolist() == [False, False, True, True]

    timed = generate(**app_inputs(spec, [0], [0], timestamps=1))["token_ids"][0, 0]
    assert timed[:3].tolist() == expected[:3].tolist()
    assert 0 < timed[3] - spec.no_timestamps_id <= spec.max_initial_timestamp + 1


def test_a_prompt_without_the_start_token_gets_no_tokens(live, file):
    inputs = app_inputs(live.model.spec, [0], [0])
    inputs["token_ids"] = np.roll(inputs["token_ids"], 1, axis=1)  # Into the padding.
    outputs = file.interpreter["generate"](**inputs)
    assert outputs["finish_reasons"].tolist() == [[ks.FinishReason.NO_TOKEN]]


def test_a_cut_window_warns_although_the_next_one_reads_the_rest(file, monkeypatch):
    monkeypatch.setattr(file.loaded._facts, "context", CONTEXT - 1)
    with pytest.warns(UserWarning, match="filled the file's `max_length`") as caught:
        file.loaded.transcribe(RECORDINGS[0])
    assert "at 0 s" in str(caught[0].message)
    assert "at 0.98 s" in str(caught[1].message)


def test_the_file_transcribes_without_tensorflow(live, file, tmp_path):
    np.save(tmp_path / "samples.npy", RECORDINGS[0])
    script = f"""
import dataclasses, json, sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras"]))
import keras_samplers as ks, numpy as np
samples = np.load({str(tmp_path / "samples.npy")!r})
transcript = ks.load_litert({str(file.path)!r}).transcribe(samples)
print(json.dumps(dataclasses.asdict(transcript)))
"""
    python = os.environ.get("LITERT_PYTHON", sys.executable)
    process = subprocess.run(
        [python, "-c", script], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    expected = dataclasses.asdict(live.transcribe(RECORDINGS)[0])
    assert json.loads(process.stdout) == expected


def test_the_command_runs_the_file_without_tensorflow(live, file, tmp_path):
    good = str(tmp_path / "good.wav")
    soundfile.write(good, RECORDINGS[0], 16_000, "FLOAT")
    arguments = ["transcribe", "missing.wav", good, "--model", str(file.path)]
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras"]))
from keras_samplers import cli
sys.exit(cli.main({[*arguments, "--format", "json", "--no-progress"]}))
"""
    python = os.environ.get("LITERT_PYTHON", sys.executable)
    process = subprocess.run(
        [python, "-c", script], cwd=ROOT, capture_output=True, encoding="utf-8"
    )
    (error,) = process.stderr.splitlines()
    assert (process.returncode, "missing.wav" in error) == (1, True)
    expected = dataclasses.asdict(live.transcribe(RECORDINGS)[0])
    assert json.loads(process.stdout) == {"file": good} | expected


def test_a_step_does_not_copy_the_encoders_keys_and_values(file):
    unchanged = reading.read_manifest(file.path).state.unchanged
    assert len(unchanged) == 2 * TINY_CONFIGS["whisper"]["decoder_layers"]
    content = FlatbufferFile(file.path.read_bytes())
    (step,) = [x for x in content.model.signatureDefs if x.signatureKey == b"step"]
    ops = content.subgraphs[step.subgraphIndex].ops
    producers = {op.outputs[0]: content.builtin_code(op) for op in ops}
    codes = {x.name.decode(): producers[x.tensorIndex] for x in step.outputs}
    assert {codes[name] for name in unchanged} == {OPS.DYNAMIC_UPDATE_SLICE}


@pytest.mark.turns(6)
def test_a_saved_model_detects_the_language_too(live, tmp_path):
    live.export(tmp_path / "saved", max_length=CONTEXT, verbose=False)
    saved = tf.saved_model.load(tmp_path / "saved")
    outputs = saved.generate(**app_inputs(live.model.spec, [0], [0]))
    expected = live.decode(RECORDINGS[2]).token_ids
    assert array(outputs["token_ids"]).tolist() == array(expected).tolist()


@pytest.mark.turns(6)
def test_an_english_file_that_is_too_short_warns(tmp_path):
    model = ks.Generator.from_preset(whisper.write(tmp_path, multilingual=False))
    short = export(model, tmp_path, max_length=3).loaded
    window = RECORDINGS[2][:WINDOW]
    assert short.generate(window) == model.generate(window, max_length=3)
    with pytest.warns(UserWarning, match="filled the file's `max_length`, 3"):
        assert short.transcribe(window).language == "en"


@pytest.mark.turns(6)
def test_whisper_tiny_in_float32_gives_the_live_transcripts(tmp_path):
    model = ks.Generator.from_preset("hf://openai/whisper-tiny")
    model.compile(jit_compile=False)
    loaded = export(model, tmp_path, max_length=448).loaded
    for samples in (speech.samples("german"), speech.samples("long"), np.zeros(8000)):
        assert loaded.transcribe(samples) == model.transcribe(samples)
