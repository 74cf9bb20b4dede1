"""Runs the `python` blocks of each page of the manual, in order."""

import re
from pathlib import Path

import pytest

import keras_samplers as ks
from tests.support.models import pretrained

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    code = "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
    marks = [pytest.mark.hub, pytest.mark.slow] if "from_preset" in code else []
    return [pytest.param(code, id=page.name, marks=marks)] if code else []


@pytest.mark.parametrize("code", [case for page in PAGES for case in examples(page)])
def test_the_examples_run(code, monkeypatch):
    if "from_preset" in code:  # The same models, loaded once for all tests.
        loaded = {name: pretrained(name) for name in re.findall(r'"hf://(.*?)"', code)}
        monkeypatch.setattr(
            ks.Generator, "from_preset", lambda name: ks.Generator(loaded[name[5:]])
        )
    exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]+)(#[^)]+)?\)", page.read_text()):
        assert (page.parent / path).exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.M)
            assert anchor[1:] in [title.lower().replace(" ", "-") for title in titles]
