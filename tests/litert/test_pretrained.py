"""Real checkpoints, exported."""

import os
import subprocess
import sys

import pytest

import keras_samplers as ks
from tests import ROOT
from tests.support.exports import assert_same, export, inputs_for, texts_in
from tests.support.models import generator, pretrained

pytestmark = [pytest.mark.hub, pytest.mark.slow]

PROMPTS = [[50256, 464, 3139, 286, 4881, 318], [50256, 3347, 4721]]
RUNNER = ROOT / "docs/examples/litert_runner.py"
# Each takes a minute, so the other samplers run only if this variable names them.
SAMPLERS = os.environ.get("EXPORT_SAMPLERS", "top_p").split()


@pytest.mark.turns(12)
@pytest.mark.parametrize("name", SAMPLERS)
def test_the_float_file_gives_what_decode_gives(name, tmp_path):
    draft = pretrained() if name == "speculative" else None
    live = generator(pretrained(), ks.get(name), draft_model=draft)
    file = export(live, tmp_path, max_length=20)
    outputs = file.interpreter["generate"](**inputs_for(PROMPTS, 20, [1, 2]))
    assert_same(outputs, live.decode(PROMPTS, 20, stop_token_ids=[1], seed=[1, 2]))


@pytest.mark.turns(4)
def test_the_documented_runner_needs_no_framework(tmp_path):
    path = tmp_path / "story.tflite"
    options = {"max_length": 12, "quantize": "int8", "text_output": True}
    generator(pretrained()).export(path, "litert", **options)
    assert path.stat().st_size < 90e6 + 1.5e6  # The second is for the tokens' bytes.
    python = os.environ.get("LITERT_PYTHON", sys.executable)
    script = (
        "import runpy, sys; sys.argv = sys.argv[1:];"
        "sys.modules.update(dict.fromkeys(['tensorflow', 'keras', 'keras_samplers']));"
        "runpy.run_path(sys.argv[0])"
    )
    command = [python, "-c", script, RUNNER, path, "The capital of France is"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.startswith("The capital of France is the ")


@pytest.mark.turns(12)
def test_a_real_seq2seq_model_translates_from_its_file(tmp_path):
    live = generator(pretrained("google-t5/t5-small"), ks.BeamSampler(2))
    options = {"quantize": "int8", "text_output": True, "stop_token_ids": "auto"}
    file = export(live, tmp_path, 32, **options)
    source = "translate English to German: The house is small."
    assert file.loaded.generate(source) == "Das Haus ist klein."
    ids = inputs_for([file.loaded.tokenize(source)], 32, [0])
    inputs = inputs_for([[0]], 32, [0]) | {
        "encoder_token_ids": ids["token_ids"],
        "encoder_lengths": ids["prompt_lengths"],
    }
    assert texts_in(file.interpreter["generate"](**inputs)) == ["Das Haus ist klein."]
