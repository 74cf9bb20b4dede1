"""Runs every cell of each notebook, the install cell included."""

import itertools
import json
import re
import shutil
import sysconfig
import venv

import pytest

from tests import ROOT
from tests.release import run_in

pytestmark = [
    pytest.mark.hub,
    pytest.mark.notebooks,
    pytest.mark.slow,
    pytest.mark.turns(4),
]


def execute(name, source, folder):
    """Runs a notebook. Returns what each code cell printed, and the number of plots.

    As in Colab, most packages are installed already. The install cell adds to a new
    environment on top of them, so the one that runs the tests stays unchanged.
    """
    layer = folder / "environment"
    venv.create(layer)
    packages = next(layer.glob("lib/*/site-packages"))
    (packages / "below.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(ROOT / f"notebooks/{name}.ipynb", folder)
    script = "from nbclient.cli import main; main()"
    command = f"python -c '{script}' --inplace --timeout 900 {name}.ipynb"
    run_in(layer, command, folder, KERAS_SAMPLERS_SOURCE=source)
    assert (packages / "keras_samplers").is_dir()
    cells = json.loads((folder / f"{name}.ipynb").read_text())["cells"]
    outputs = [cell["outputs"] for cell in cells if cell["cell_type"] == "code"]
    printed = [stdout_of(cell_outputs) for cell_outputs in outputs]
    all_outputs = itertools.chain.from_iterable(outputs)
    plots = sum("image/png" in output.get("data", ()) for output in all_outputs)
    return printed, plots


def stdout_of(cell_outputs):
    streams = (output for output in cell_outputs if output.get("name") == "stdout")
    return "".join("".join(stream["text"]) for stream in streams)


def test_quickstart(source, tmp_path):
    printed, _ = execute("1_quickstart", f"git+{source.as_uri()}", tmp_path)
    assert printed[1] == "The capital of France is the capital of the French Republic\n"
    assert printed[3].startswith(printed[2].partition(".")[0].partition("\n")[0])
    assert printed[4].count("LENGTH") == 4


def test_choosing_a_sampler(source, tmp_path):
    printed, plots = execute("2_choosing_a_sampler", str(source), tmp_path)
    assert plots == 3
    assert len(re.findall("  .The best way to learn is", "".join(printed))) == 5


def test_your_own_sampler(source, tmp_path):
    printed, _ = execute("3_your_own_sampler", str(source), tmp_path)
    facts = "cow.*grass.*moo|cat.*fish.*meow|dog.*bones.*woof|owl.*mice.*hoot"
    for cell in printed[2:]:
        assert len(re.findall(facts, cell)) == 4
    assert not re.search(r"(old|big|shy|brown) .*\1", printed[4])
    for cell in printed[5:]:
        assert len(re.findall("the( old| big| shy| brown){5}", cell)) == 4


def test_export_to_tflite(source, tmp_path):
    printed, _ = execute("4_export_to_tflite", str(source), tmp_path)
    loaded, whole, streamed = printed[-4:-1]
    assert loaded.count("Once upon a time") >= 2
    assert streamed.startswith("Once upon a time")
    assert whole.startswith(streamed)
    assert whole.count(streamed) == 1  # The other seed wrote another text.
    assert int(re.findall(r"(\d+) tokens were not read again", printed[-1])[0]) > 4


def test_chat_and_translation(source, tmp_path):
    printed, _ = execute("5_chat_and_translation", str(source), tmp_path)
    assert printed[1] == "My cat is called Miso.\n"
    assert int(re.findall(r"(\d+) of \d+ tokens were reused", printed[2])[0]) > 60
    assert printed[3].startswith("Das Haus ist klein.\nNous avons manqué le dernier")


def test_records_and_labels(source, tmp_path):
    printed, _ = execute("6_records_and_labels", str(source), tmp_path)
    assert printed[1].startswith("Person(name='Maria', age=34, pet='dog')")
    assert len(re.findall("'(fruit|animal|city)'", printed[2])) == 2
    assert re.fullmatch(r"\['\d{4}', '(Yes|No)'\]\nTrue False\n", printed[3])


def test_your_own_encoder_decoder(source, tmp_path):
    printed, plots = execute("7_your_own_encoder_decoder", str(source), tmp_path)
    right = [int(count) for count in re.findall(r"(\d+) of 100", "".join(printed))]
    assert len(right) == 2
    assert min(right) >= 90
    assert printed[-1] == "la vaca pequeña sigue al perro negro\n2718\n"
    assert plots == 1


def test_tools_and_thinking(source, tmp_path):
    printed, _ = execute("8_tools_and_thinking", str(source), tmp_path)
    assert re.search(
        r"'get_weather', 'arguments': {'city': '(Paris|Oslo|Cairo)'}", printed[2]
    )
    assert re.fullmatch(
        r"answer.reasoning='[\w ,]+\.'\nanswer.text='(Yes|No)'\n", printed[4]
    )
    assert printed[5] == "1. Mango\n2. Banana\n3. Orange\n"
    assert printed[6].endswith("[Stopped.]\n")
