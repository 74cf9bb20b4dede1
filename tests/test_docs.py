"""Runs the examples of each page of the manual, in order.

For speed, each pretrained text model is replaced by a tiny corner of distilgpt2, with
its tokenizer. The notebooks and the README's first command run on real weights.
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
from tests.support.assistants import SHORT_TEMPLATE

MODEL = "distilbert/distilgpt2"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These install, or run the tests, the benchmarks or Sphinx.
NOT_EXAMPLES = re.compile(r"pip |pytest|\.ci/|-m benchmarks|-m tests|sphinx-build")
# An example that begins with this runs in a process of its own.
RUN_AS = "# Run as: "


def examples_in(page):
    """Yields `(language, code)` for each Python block and each shell command."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)
    for language, code in blocks:
        assert language in ("python", "sh", "json", "text")
        if language == "python":
            yield language, code
        elif language == "sh":
            for line in code.splitlines():
                if not NOT_EXAMPLES.search(line):
                    yield language, line


def cases():
    for page in PAGES:
        if examples := list(examples_in(page)):
            text = "".join(code for _, code in examples)
            marks = []
            if "hf://" in text or "keras-samplers" in text:
                marks += [pytest.mark.hub, pytest.mark.slow, pytest.mark.turns(4)]
            elif ".fit(" in text:
                marks += [pytest.mark.slow, pytest.mark.turns(2)]
            if "KERAS_BACKEND=jax" in text:
                marks.append(pytest.mark.jax)
            yield pytest.param(examples, id=page.name, marks=marks)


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
    template = SHORT_TEMPLATE.replace("<|im_end|>", "<|endoftext|>")
    (folder / "chat_template.jinja").write_text(template.replace("<|im_start|>", ""))
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    corner = {768: slice(8), 3 * 768: slice(24), 4 * 768: slice(32)}
    tiny_weights = {
        name: weight[tuple(corner.get(n, slice(n)) for n in weight.shape)].copy()
        for name, weight in weights.items()
        if not re.search(r"\bh\.[1-9]", name)  # Only the first layer.
    }
    save_file(tiny_weights, folder / "model.safetensors")
    return str(folder)


def shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize("examples", list(cases()))
def test_the_examples_run(examples, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs").symlink_to(ROOT / "docs")
    needs_model = request.node.get_closest_marker("hub") is not None
    preset = request.getfixturevalue("tiny_preset") if needs_model else ""
    namespace = {}
    for language, code in examples:
        code = re.sub(r"hf://(?!openai/whisper)[\w/.-]+", preset, code)
        # If the command has a `--model` of its own, that comes later and wins.
        code = re.sub(r"keras-samplers \w+", rf"\g<0> --model {preset}", code)
        if code.startswith(RUN_AS):
            command = code.removeprefix(RUN_AS).partition("\n")[0]
            Path(command.split()[-1]).write_text(code)
            shell(command)
        elif language == "python":
            exec(code, namespace)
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
