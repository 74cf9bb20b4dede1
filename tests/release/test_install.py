"""Installs the package outside the checkout, in environments that start empty."""

import re
import sys
import venv

import pytest

from tests import ROOT
from tests.release import run_in

pytestmark = [pytest.mark.hub, pytest.mark.slow]


@pytest.mark.parametrize("way", ["wheel", "git"])
@pytest.mark.turns(4)
def test_the_readmes_first_example_runs(way, source, tmp_path):
    environment = tmp_path / "environment"
    uv = f"{sys.executable} -m uv --quiet"
    venv.create(environment)
    url = f"git+{source.as_uri()}"
    if way == "wheel":  # It is built from the source archive, which tests that too.
        run_in(environment, f"{uv} build {source} --out-dir .", tmp_path)
        url = next(tmp_path.glob("*.whl")).as_uri()
    target = f'--python {environment} "keras-samplers[hub] @ {url}"'
    run_in(environment, f"{uv} pip install {target}", tmp_path)
    command, printed = re.search(
        r"(keras-samplers generate [^\n]*).*?prints\s+`(.*?)`",
        (ROOT / "README.md").read_text(),
        re.S,
    ).groups()
    assert run_in(environment, f"environment/bin/{command}", tmp_path) == printed + "\n"
    assert list(environment.rglob("keras_samplers/py.typed"))
