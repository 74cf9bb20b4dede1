import os
import subprocess
import sys

import pytest

import keras_samplers as ks
from tests import ROOT
from tests.support.exports import assert_same, exported, inputs_for
from tests.support.models import generator, pretrained

pytestmark = [pytest.mark.hub, pytest.mark.slow]

PROMPTS = [[50256, 464, 3139, 286, 4881, 318], [50256, 3347, 4721]]
RUNNER = ROOT / "docs/examples/litert_runner.py"
# Each takes a minute, so the others run only on request.
NAMES = os.environ.get("EXPORT_SAMPLERS", "top_p").split()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.by_hand
def test_the_float_file_gives_what_decode_gives(name, tmp_path):
    draft = pretrained() if name == "speculative" else None
    made = generator(pretrained(), ks.get(name), draft_model=draft)
    found = exported(made, tmp_path, 20)["generate"](**inputs_for(PROMPTS, 20, [1, 2]))
    assert_same(found, made.decode(PROMPTS, 20, stop_token_ids=[1], seed=[1, 2]))


def test_the_documented_runner_needs_no_framework(tmp_path):
    path = tmp_path / "story.tflite"
    generator(pretrained()).export(path, "litert", max_length=12, quantize="int8")
    assert path.stat().st_size < 90e6
    python = os.environ.get("LITERT_PYTHON", sys.executable)
    script = (
        "import runpy, sys; sys.argv = sys.argv[1:];"
        "sys.modules.update(dict.fromkeys(['tensorflow', 'keras', 'keras_samplers']));"
        "runpy.run_path(sys.argv[0])"
    )
    command = [python, "-c", script, RUNNER, path, "The capital of France is"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("The capital of France is the ")
