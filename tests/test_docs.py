"""Runs the examples of each page of the manual, in order.

For speed, each pretrained model is replaced by a tiny corner of distilgpt2, with its
tokenizer. The notebooks and the README's first command run on real weights.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from keras_samplers import cli
from tests import ROOT

MODEL = "distilbert/distilgpt2"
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
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file, save_file

    folder = tmp_path_factory.mktemp("checkpoint")
    for name in ("config.json", "tokenizer.json", "vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download(MODEL, name), folder)
    config = json.loads((folder / "config.json").read_text())
    config |= {"n_layer": 1, "n_head": 2, "n_embd": 8}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(
        "{{ messages | map(attribute='content') | join }}"
    )
    real = load_file(hf_hub_download(MODEL, "model.safetensors"))
    corner = {768: slice(8), 3 * 768: slice(24), 4 * 768: slice(32)}
    cut = {
        k: x[tuple(corner.get(n, slice(n)) for n in x.shape)].copy()
        for k, x in real.items()
    }
    save_file(cut, folder / "model.safetensors")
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
        code = re.sub(
            r"keras-samplers \w+", rf"\g<0> --model {preset}", code
        )  # A later one wins.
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
