"""Runs the examples of each page of the manual, in order.

For speed, each pretrained model is replaced by a tiny random GPT-2 with the real
tokenizer. The notebooks and the README's first command run on real weights.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from keras_samplers import cli
from tests import ROOT
from tests.support.models import pretrained

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These install, or run the tests, the benchmarks or Sphinx.
NOT_EXAMPLES = re.compile(r"pip |pytest|\.ci/run|-m benchmarks|sphinx-build")
OWN_PROCESS = "# Run as: "


def steps(page):
    """Python code, and shell commands one by one."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)
    for language, code in blocks:
        assert language in ("python", "sh", "json", "text")
        if language == "python":
            yield language, code
        elif language == "sh":
            lines = code.splitlines()
            yield from ((language, x) for x in lines if not NOT_EXAMPLES.search(x))


def cases():
    for page in PAGES:
        if found := list(steps(page)):
            text = "".join(code for _, code in found)
            marks = ["hub", "slow"] * ("hf://" in text or "keras-samplers" in text)
            marks += ["jax"] * ("KERAS_BACKEND=jax" in text)
            marks = [getattr(pytest.mark, name) for name in marks]
            yield pytest.param(found, id=page.name, marks=marks)


@pytest.fixture(scope="session")
def tiny_preset(tmp_path_factory):
    from keras_hub import models

    backbone = models.GPT2Backbone(50257, 1, 2, 8, 8)
    folder = tmp_path_factory.mktemp("preset")
    models.GPT2CausalLM(backbone, pretrained().preprocessor).save_to_preset(folder)
    return str(folder)


def shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize("found", list(cases()))
def test_the_examples_run(found, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs").symlink_to(ROOT / "docs")
    real = request.node.get_closest_marker("hub") is not None
    preset = request.getfixturevalue("tiny_preset") if real else ""
    names = {}
    for language, code in found:
        code = re.sub(r"hf://[\w/.-]+", preset, code)
        code = re.sub(r"keras-samplers \w+", rf"\g<0> --model {preset}", code)
        if code.startswith(OWN_PROCESS):
            command = code.removeprefix(OWN_PROCESS).partition("\n")[0]
            Path(command.split()[-1]).write_text(code)
            shell(command)
        elif language == "python":
            exec(code, names)
        elif code.startswith("keras-samplers "):
            assert cli.main(shlex.split(code, comments=True)[1:]) == 0
        else:
            shell(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]+)(#[^)]+)?\)", page.read_text()):
        assert (page.parent / path).exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.M)
            assert anchor[1:] in [title.lower().replace(" ", "-") for title in titles]
